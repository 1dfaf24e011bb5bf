# Plain cross-entropy for the same further epochs. Fine-tuned methods are compared with it.
#   finegrain train aircraft-seeds/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
train: {epochs: 10}
