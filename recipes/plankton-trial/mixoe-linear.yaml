# MixOE with linear blends.
#   finegrain run plankton-trial/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear}
