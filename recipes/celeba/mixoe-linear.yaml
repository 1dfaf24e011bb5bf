# MixOE with linear blends on CelebA's attribute tree, fine-tuned from the baseline.
#   finegrain train celeba/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear, alpha: 1, beta: 5}
