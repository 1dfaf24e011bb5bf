# TernaryMixOE with linear blends, fine-tuned from the baseline.
#   finegrain run cars-trial/ternary-mixoe-linear --data DATA --out out/ternary-mixoe-linear
version: 1
extends: mixoe-linear.yaml
method: {name: ternary_mixoe, mix: linear}
