# Plain cross-entropy for the same further epochs. Fine-tuned methods are compared with it.
#   finegrain run cars-trial/control --data DATA --out out/control
version: 1
extends: baseline.yaml
init: baseline.yaml
model: {freeze: layer2}
train: {epochs: 3, lr: 5e-4}
grid: {train.lr: [5e-4, 1.5e-3]}
