# Human chromosomes from 32 karyotypes (Hu et al., 2019), with sampled hold-outs, split by case.
# The Denver groups are model-labelled.
version: 1
name: chromosomes
source: {kind: table, root: chromosomes, file: labels.csv, columns: {group: case}}
levels: [denver_group, chromosome]
holdout:
  chromosome: {sample: 5}
sampling: in_turn
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
test_fraction: 0.25
val_fraction: 0.1
seed: 0
