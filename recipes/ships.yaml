# The baseline, OE, both MixOEs and both TernaryMixOEs on ShipRSImageNet. It wants a GPU.
#   finegrain run ships --data DATA --out out/ships
version: 1
compare:
  - ships/baseline.yaml
  - ships/oe.yaml
  - ships/mixoe-linear.yaml
  - ships/mixoe-cut.yaml
  - ships/ternary-mixoe-linear.yaml
  - ships/ternary-mixoe-cut.yaml
