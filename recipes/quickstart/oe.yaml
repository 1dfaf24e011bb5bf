# Outlier Exposure on generated shapes, fine-tuned from the baseline.
#   finegrain train quickstart/oe --out out/oe
version: 1
extends: baseline.yaml
init: baseline.yaml
method: oe
outliers: {kind: silhouettes, subject: outliers, per_class: 300}
train: {epochs: 3, lr: 2e-3}
