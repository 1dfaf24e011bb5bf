# Monte Carlo dropout, fine-tuned from the baseline.
#   finegrain train aircraft-sample/mc-dropout --data DATA --out out/mc-dropout
version: 1
extends: baseline.yaml
init: baseline.yaml
method: {name: mc_dropout, rate: 0.1, passes: 5}
train: {epochs: 3, lr: 3e-4}
