# Fifty species of CUB-200-2011 (Wah et al., 2011) with sampled hold-outs, on whole photographs.
# It reads a copy of the dataset that holds only the images of species 001 to 050.
version: 1
name: birds-sample
source: {kind: cub, root: CUB_200_2011, missing: skip}
levels: [order, family, species]
tree: cub
holdout:
  order: {sample: 2}
  family: {sample: 3}
  species: {sample: 6}
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
