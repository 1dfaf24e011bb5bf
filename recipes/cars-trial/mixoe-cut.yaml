# MixOE with cut blends, fine-tuned from the baseline.
#   finegrain run cars-trial/mixoe-cut --data DATA --out out/mixoe-cut
version: 1
extends: mixoe-linear.yaml
method: {mix: cut}
