# The `celeba-attributes` hierarchy for a copy that holds only some of the faces, thinned out for costly scores.
version: 1
name: celeba-attributes-sample
source: {kind: celeba, root: celeba, missing: skip}
multi_label: true
holdout_sets: {Bald: [Bald], Mustache: [Mustache], Eyeglasses: [Eyeglasses]}
true_ood:
  food: {kind: folder, root: food-101/images}
test_fraction: 0.2
val_fraction: 0.005
images_per_set: 40
seed: 0
