# Split-Ensemble grown from the baseline: four branches of the last stage, pruned to its FLOPs.
#   finegrain train aircraft-seeds/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: control.yaml
method: {name: split_ensemble, groups: 4, branch: layer4, search_batches: 2}
