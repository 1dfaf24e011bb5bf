# MixOE with cut blends.
#   finegrain run plankton-trial/mixoe-cut --data DATA --out out/mixoe-cut
version: 1
extends: oe.yaml
method: {name: mixoe, mix: cut}
