# The transformer `vit_4m` from scratch on Fashion-MNIST, and the outlier methods and Split-Ensemble on it.
#   finegrain run fashion-mnist-vit --data DATA --out out/vit
version: 1
compare:
  - fashion-mnist-vit/baseline.yaml
  - fashion-mnist-vit/control.yaml
  - fashion-mnist-vit/oe.yaml
  - fashion-mnist-vit/mixoe.yaml
  - fashion-mnist-vit/ternary-mixoe.yaml
  - fashion-mnist-vit/split-ensemble.yaml
