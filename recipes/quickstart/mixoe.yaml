# MixOE on generated shapes, fine-tuned from the baseline.
#   finegrain train quickstart/mixoe --out out/mixoe
version: 1
extends: oe.yaml
method: mixoe
