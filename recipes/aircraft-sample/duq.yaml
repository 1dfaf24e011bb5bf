# DUQ, fine-tuned from the baseline.
#   finegrain train aircraft-sample/duq --data DATA --out out/duq
version: 1
extends: baseline.yaml
init: baseline.yaml
method: duq
train: {epochs: 4, lr: 3e-4}
