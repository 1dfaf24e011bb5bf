# Split-Ensemble with its architecture search, grown from the baseline.
#   finegrain train aircraft-sample/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: baseline.yaml
init: baseline.yaml
method: {name: split_ensemble, groups: 4, search_batches: 2}
train: {epochs: 6, lr: 1e-3}
