# Plain cross-entropy for the same further epochs. The method is compared with it.
#   finegrain train plankton-vit/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
train: {epochs: 6, lr: 1e-4}
