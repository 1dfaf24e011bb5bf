# The baseline, OE, both MixOEs and both TernaryMixOEs on all of FGVC-Aircraft. It wants a GPU.
#   finegrain run aircraft --data DATA --out out/aircraft
version: 1
compare:
  - aircraft/baseline.yaml
  - aircraft/oe.yaml
  - aircraft/mixoe-linear.yaml
  - aircraft/mixoe-cut.yaml
  - aircraft/ternary-mixoe-linear.yaml
  - aircraft/ternary-mixoe-cut.yaml
