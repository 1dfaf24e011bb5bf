# OE, both MixOEs, both TernaryMixOEs and Split-Ensemble at ResNet-50 and 448 pixels, on the aircraft sample. It wants a GPU.
#   finegrain run aircraft-seeds --data DATA --out out/seeds --draws 3
version: 1
compare:
  - aircraft-seeds/baseline.yaml
  - aircraft-seeds/control.yaml
  - aircraft-seeds/oe.yaml
  - aircraft-seeds/mixoe-linear.yaml
  - aircraft-seeds/mixoe-cut.yaml
  - aircraft-seeds/ternary-mixoe-linear.yaml
  - aircraft-seeds/ternary-mixoe-cut.yaml
  - aircraft-seeds/split-ensemble.yaml
