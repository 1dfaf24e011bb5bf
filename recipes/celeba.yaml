# The baseline, OE, both MixOEs and both TernaryMixOEs on CelebA's attribute tree. It wants a GPU.
#   finegrain run celeba --data DATA --out out/celeba
version: 1
compare:
  - celeba/baseline.yaml
  - celeba/oe.yaml
  - celeba/mixoe-linear.yaml
  - celeba/mixoe-cut.yaml
  - celeba/ternary-mixoe-linear.yaml
  - celeba/ternary-mixoe-cut.yaml
