# MixOE with cut blends on the transformer.
#   finegrain train fashion-mnist-vit/mixoe --data DATA --out out/mixoe
version: 1
extends: oe.yaml
method: {name: mixoe, mix: cut}
