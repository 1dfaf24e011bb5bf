# Outlier Exposure, fine-tuned from the baseline.
#   finegrain train aircraft-seeds/oe --data DATA --out out/oe
version: 1
extends: control.yaml
method: {name: oe, weight: 1, outliers_per_image: 2}
outliers: {kind: folder, root: imagenet-sample, exclude: [imagenet-aircraft, imagenet-dogs]}
