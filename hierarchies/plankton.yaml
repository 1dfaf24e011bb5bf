# Fifty-one kinds of plankton from the National Data Science Bowl (Cowen et al., 2015), with sampled hold-outs.
# It reads GROUP/KIND folders of 48 pictures each. The twelve groups are model-labelled.
version: 1
name: plankton
source: {kind: folder, root: plankton/images}
levels: [group, kind]
holdout:
  group: {sample: 2}
  kind: {sample: 5}
tuning:
  kind: {sample: 4}
sampling: in_turn
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
test_fraction: 0.25
val_fraction: 0.15
seed: 0
