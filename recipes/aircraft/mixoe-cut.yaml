# MixOE with cut blends on all of FGVC-Aircraft, fine-tuned from the baseline.
#   finegrain train aircraft/mixoe-cut --data DATA --out out/mixoe-cut
version: 1
extends: oe.yaml
method: {name: mixoe, mix: cut, alpha: 2, beta: 5}
