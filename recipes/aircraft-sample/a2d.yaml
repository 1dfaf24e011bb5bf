# A2D: the same ensemble as hdr, trained to disagree on outliers.
#   finegrain train aircraft-sample/a2d --data DATA --out out/a2d
version: 1
extends: hdr.yaml
method: a2d
outliers: {kind: folder, root: imagenet-sample, exclude: [imagenet-aircraft, imagenet-dogs]}
