# MixOE with cut blends on CelebA's attribute tree, fine-tuned from the baseline.
#   finegrain train celeba/mixoe-cut --data DATA --out out/mixoe-cut
version: 1
extends: oe.yaml
method: {name: mixoe, mix: cut, alpha: 2, beta: 5}
