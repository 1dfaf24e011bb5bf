# The `celeba` hierarchy for a copy that holds only some of the faces, which is split anew by identity.
# CelebA has no tree of its own. This order of the attributes is finegrain's convention.
version: 1
name: celeba-sample
source:
  kind: celeba
  root: celeba
  missing: skip
  # At each level the first rule that matches wins, and [] matches every face.
  rules:
    person: {Eyeglasses: [Eyeglasses], Male: [Male], Not male: []}
    hair:
      Bald: [Bald]
      Black hair: [Black_Hair]
      Blond hair: [Blond_Hair]
      Brown hair: [Brown_Hair]
      Other hair: []
    face: {Mustache: [Mustache], Smiling: [Smiling], Not smiling: []}
levels: [person, hair, face]
holdout:
  person: [Eyeglasses]
  hair: [{every: Bald}]
  face: [{every: Mustache}]
true_ood:
  food: {kind: folder, root: food-101/images}
test_fraction: 0.2
val_fraction: 0.1
seed: 0
