# HDR: five heads on the baseline's backbone, which disagree on hard training images.
#   finegrain train plankton-trial/hdr --data DATA --out out/hdr
version: 1
extends: control.yaml
method: {name: hdr, members: 5}
scores: [pds, msp, max_logit, energy]
