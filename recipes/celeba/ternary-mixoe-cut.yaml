# TernaryMixOE with cut blends on CelebA's attribute tree, fine-tuned from the baseline.
#   finegrain train celeba/ternary-mixoe-cut --data DATA --out out/ternary-mixoe-cut
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: cut, alpha: 2, beta: 5, gamma: 1}
