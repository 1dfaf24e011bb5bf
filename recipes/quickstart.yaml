# The baseline beside OE, MixOE and TernaryMixOE on generated shapes. It needs no download.
#   finegrain run quickstart --out out/quickstart
version: 1
compare:
  - quickstart/baseline.yaml
  - quickstart/oe.yaml
  - quickstart/mixoe.yaml
  - quickstart/ternary-mixoe.yaml
