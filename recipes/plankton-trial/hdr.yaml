# HDR as its authors train it: five shallow members on the frozen baseline, which disagree on hard training images.
#   finegrain train plankton-trial/hdr --data DATA --out out/hdr
version: 1
extends: control.yaml
method: {name: hdr, members: 5}
model: {freeze: all}
# The members start afresh, so they need more steps than the control. On cached features those take seconds.
train: {epochs: 40, lr: 2e-3, augment: []}
scores: [pds, msp, max_logit, energy, relative_discriminant]
