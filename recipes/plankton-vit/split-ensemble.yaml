# Split-Ensemble, grown from the transformer. Of the methods on the ResNet-18, it did best on the tuning hold-outs.
#   finegrain train plankton-vit/split-ensemble --data DATA --out out/split-ensemble
version: 1
extends: control.yaml
method: {name: split_ensemble, search_batches: 4}
scores: [subtask_confidence, msp, max_logit, energy, relative_discriminant]
