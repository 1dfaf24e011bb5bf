# Outlier Exposure, with junk or ImageNet as outliers. The tuning hold-outs choose between them.
#   finegrain run plankton-trial/oe --data DATA --out out/oe
version: 1
extends: control.yaml
method: oe
grid:
  outliers:
    - {kind: folder, root: plankton/junk}
    - {kind: folder, root: imagenet-sample, exclude: [imagenet-dogs]}
