# SLU beside its baselines and a deep ensemble at 3p, on the CelebA sample.
#   finegrain run celeba-attributes-sample --data DATA --out out/celeba-attributes-sample
version: 1
compare:
  - celeba-attributes-sample/van-tiny.yaml
  - celeba-attributes-sample/ensemble.yaml
