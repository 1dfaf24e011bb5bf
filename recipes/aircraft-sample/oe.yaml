# Outlier Exposure, fine-tuned from the baseline.
#   finegrain train aircraft-sample/oe --data DATA --out out/oe
version: 1
extends: baseline.yaml
init: baseline.yaml
method: oe
outliers: {kind: folder, root: imagenet-sample, exclude: [imagenet-aircraft, imagenet-dogs]}
train: {epochs: 4, lr: 3e-4}
