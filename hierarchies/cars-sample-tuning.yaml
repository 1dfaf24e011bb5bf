# Sixty-six models of Stanford Cars (Krause et al., 2013) with sampled hold-outs, and others to choose settings on.
# It reads pictures from the official training half, listed in a table; docs/results.md describes them.
version: 1
name: cars-sample-tuning
source: {kind: table, root: stanford-cars, file: labels.csv}
levels: [make, model]
holdout:
  make: {sample: 2}
  model: {sample: 8}
tuning:
  model: {sample: 5}
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
test_fraction: 0.25
val_fraction: 0.1
seed: 0
