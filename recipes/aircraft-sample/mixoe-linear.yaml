# MixOE with linear blends, fine-tuned from the baseline.
#   finegrain train aircraft-sample/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear}
