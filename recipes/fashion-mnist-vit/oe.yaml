# Outlier Exposure on the transformer.
#   finegrain train fashion-mnist-vit/oe --data DATA --out out/oe
version: 1
extends: control.yaml
method: oe
outliers: {kind: folder, root: imagenet-sample}
