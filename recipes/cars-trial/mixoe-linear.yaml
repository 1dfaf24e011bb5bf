# MixOE with linear blends, fine-tuned from the baseline.
#   finegrain run cars-trial/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: baseline.yaml
init: baseline.yaml
model: {freeze: layer2}
train: {epochs: 3, lr: 5e-4}
method: {name: mixoe, mix: linear}
outliers: {kind: folder, root: imagenet-sample, exclude: [imagenet-cars, imagenet-dogs]}
grid: {method.beta: [0.5, 5]}
