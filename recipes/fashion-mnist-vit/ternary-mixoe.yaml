# TernaryMixOE with cut blends on the transformer.
#   finegrain train fashion-mnist-vit/ternary-mixoe --data DATA --out out/ternary-mixoe
version: 1
extends: oe.yaml
method: {name: ternary_mixoe, mix: cut}
