# The best method of `plankton-trial` beside its control, on a transformer that starts from scratch.
#   finegrain run plankton-vit --data DATA --out out/plankton-vit
version: 1
compare:
  - plankton-vit/baseline.yaml
  - plankton-vit/control.yaml
  - plankton-vit/split-ensemble.yaml
draws: 3
report: {choose: true, width: column}
