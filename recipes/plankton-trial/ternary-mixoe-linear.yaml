# TernaryMixOE with linear blends.
#   finegrain run plankton-trial/ternary-mixoe-linear --data DATA --out out/ternary-mixoe-linear
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: linear}
