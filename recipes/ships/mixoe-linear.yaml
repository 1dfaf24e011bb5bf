# MixOE with linear blends on ShipRSImageNet, fine-tuned from the baseline.
#   finegrain train ships/mixoe-linear --data DATA --out out/mixoe-linear
version: 1
extends: oe.yaml
method: {name: mixoe, mix: linear, alpha: 1, beta: 5}
