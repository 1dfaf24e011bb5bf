# Split-Ensemble on Fashion-MNIST, with one group per department.
#   finegrain train fashion-mnist/split-ensemble --data /usr/share/datasets --out out/split-ensemble
version: 1
extends: baseline.yaml
method: {name: split_ensemble, groups: 3, grouping: hierarchy}
