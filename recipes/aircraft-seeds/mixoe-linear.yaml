# MixOE with linear blends, fine-tuned from the baseline.
#   finegrain train aircraft-seeds/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear, alpha: 1, beta: 5}
