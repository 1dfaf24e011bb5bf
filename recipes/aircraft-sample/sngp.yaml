# SNGP at the settings of its authors' code, fine-tuned from the baseline.
#   finegrain train aircraft-sample/sngp --data DATA --out out/sngp
version: 1
extends: baseline.yaml
init: baseline.yaml
method: sngp
model: {head: {name: sngp, preset: code}}
train: {epochs: 4, lr: 3e-4}
