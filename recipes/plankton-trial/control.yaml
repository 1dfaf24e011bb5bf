# Plain cross-entropy for the same further epochs. The methods are compared with it.
#   finegrain train plankton-trial/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
model: {freeze: layer2}
train: {epochs: 4, lr: 5e-4}
