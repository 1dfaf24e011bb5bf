# TernaryMixOE with cut blends, fine-tuned from the baseline.
#   finegrain train aircraft-seeds/ternary-mixoe-cut --data DATA --out out/ternary-mixoe-cut
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: cut, alpha: 2, beta: 5, gamma: 1}
