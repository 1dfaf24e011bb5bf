# TernaryMixOE with cut blends, fine-tuned from the baseline.
#   finegrain run cars-trial/ternary-mixoe-cut --data DATA --out out/ternary-mixoe-cut
version: 1
extends: mixoe-linear.yaml
method: {name: ternary_mixoe, mix: cut}
