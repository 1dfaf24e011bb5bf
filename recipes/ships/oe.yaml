# Outlier Exposure on ShipRSImageNet, fine-tuned from the baseline as MixOE's authors run it.
#   finegrain train ships/oe --data DATA --out out/oe
version: 1
extends: baseline.yaml
init: baseline.yaml
method: {name: oe, weight: 1, outliers_per_image: 2}
# One folder per WordNet id. The authors use WebVision 1.0, which has ImageNet's classes.
outliers: {kind: folder, root: imagenet/train, exclude: [imagenet-ships]}
train: {epochs: 10}
