# TernaryMixOE with cut blends.
#   finegrain run plankton-trial/ternary-mixoe-cut --data DATA --out out/ternary-mixoe-cut
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: cut}
