# Split-Ensemble with its own search and pruning, grown from the baseline.
#   finegrain train plankton-trial/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: control.yaml
method: {name: split_ensemble, search_batches: 4}
scores: [subtask_confidence, msp, max_logit, energy, relative_discriminant]
