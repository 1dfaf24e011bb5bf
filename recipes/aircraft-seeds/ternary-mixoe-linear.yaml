# TernaryMixOE with linear blends, fine-tuned from the baseline.
#   finegrain train aircraft-seeds/ternary-mixoe-linear --data DATA --out out/ternary-mixoe-linear
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: linear, alpha: 1, beta: 5, gamma: 1}
