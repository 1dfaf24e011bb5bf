# Split-Ensemble on the transformer, with one group per department.
#   finegrain train fashion-mnist-vit/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: control.yaml
method: {name: split_ensemble, groups: 3}
