# ASCOOD, fine-tuned from the baseline. It needs no outliers.
#   finegrain run cars-trial/ascood --data DATA --out out/ascood
version: 1
extends: baseline.yaml
init: baseline.yaml
model: {freeze: layer2}
train: {epochs: 3, lr: 5e-4}
method: ascood
grid: {method.alpha: [0.1, 10]}
