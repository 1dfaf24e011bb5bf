# Outlier Exposure, fine-tuned from the baseline.
#   finegrain run cars-trial/oe --data DATA --out out/oe
version: 1
extends: baseline.yaml
init: baseline.yaml
model: {freeze: layer2}
train: {epochs: 3, lr: 5e-4}
method: oe
outliers: {kind: folder, root: imagenet-sample, exclude: [imagenet-cars, imagenet-dogs]}
grid: {method.weight: [0.1, 0.5]}
