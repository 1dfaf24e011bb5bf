# Plain cross-entropy for the same further epochs. Fine-tuned methods are compared with it.
#   finegrain train aircraft-sample/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
train: {epochs: 4, lr: 3e-4}
