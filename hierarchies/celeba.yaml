# CelebA (Liu et al., 2015) as a tree of attributes, split by identity, with Food-101 as true OOD.
# CelebA has no tree of its own. This order of the attributes is finegrain's convention.
version: 1
name: celeba
source:
  kind: celeba
  root: celeba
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
seed: 0
