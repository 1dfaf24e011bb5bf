# Split-Ensemble grown from the baseline: four branches of the last stage, pruned to its FLOPs.
#   finegrain train aircraft-sample/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: baseline.yaml
init: baseline.yaml
method: {name: split_ensemble, groups: 4, branch: layer4, search_batches: 2}
train: {epochs: 8, lr: 1e-3}
