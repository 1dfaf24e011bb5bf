# Plain cross-entropy for one further epoch. The other methods are compared with it.
#   finegrain train fashion-mnist-vit/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
train: {epochs: 1, lr: 1e-4}
