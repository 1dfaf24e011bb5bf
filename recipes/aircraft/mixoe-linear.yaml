# MixOE with linear blends on all of FGVC-Aircraft, fine-tuned from the baseline.
#   finegrain train aircraft/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear, alpha: 1, beta: 5}
