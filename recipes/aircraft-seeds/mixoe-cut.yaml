# MixOE with cut blends, fine-tuned from the baseline.
#   finegrain train aircraft-seeds/mixoe-cut --data DATA --out out/mixoe-cut
version: 1
extends: oe.yaml
method: {name: mixoe, mix: cut, alpha: 2, beta: 5}
