# TernaryMixOE on generated shapes, fine-tuned from the baseline.
#   finegrain train quickstart/ternary-mixoe --out out/ternary-mixoe
version: 1
extends: oe.yaml
method: ternary_mixoe
