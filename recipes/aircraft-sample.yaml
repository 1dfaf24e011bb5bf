# The baseline, its control, OE, both MixOEs and both TernaryMixOEs on the aircraft sample.
#   finegrain run aircraft-sample --data DATA --out out/aircraft-sample
version: 1
compare:
  - aircraft-sample/baseline.yaml
  - aircraft-sample/control.yaml
  - aircraft-sample/oe.yaml
  - aircraft-sample/mixoe-linear.yaml
  - aircraft-sample/mixoe-cut.yaml
  - aircraft-sample/ternary-mixoe-linear.yaml
  - aircraft-sample/ternary-mixoe-cut.yaml
