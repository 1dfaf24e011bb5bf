# CelebA as a multi-label task: 37 attributes are learnt, and faces with one of the other three are the unknown.
# The protocol of Miani, Beretta and Hauberg (2024), here on the official partitions, which keep identities apart.
version: 1
name: celeba-attributes
source: {kind: celeba, root: celeba}
multi_label: true
holdout_sets: {Bald: [Bald], Mustache: [Mustache], Eyeglasses: [Eyeglasses]}
true_ood:
  food: {kind: folder, root: food-101/images}
seed: 0
