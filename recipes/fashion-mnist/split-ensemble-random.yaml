# Split-Ensemble on Fashion-MNIST with random groups, as the control.
#   finegrain train fashion-mnist/split-ensemble-random --data /usr/share/datasets --out out/split-ensemble-random
version: 1
extends: split-ensemble.yaml
method: {grouping: random}
