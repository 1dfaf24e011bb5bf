# Ship chips from ShipRSImageNet (Zhang et al., 2021), split by scene, with docks as true OOD.
# The official test scenes have no labels, so the official val scenes are the test partition.
version: 1
name: ship-rs-imagenet
source: {kind: ship_rs_imagenet, root: ShipRSImageNet_V1}
levels: [class, category, type]
holdout:
  class: [Merchant]
  category: [Submarine, Cruiser, Frigate]
  type: [Atago DD, Asagiri DD, YuDeng LL, Austin LL]
# Catch-alls are poor both as known and as held-out classes.
exclude:
  - Other Ship
  - Other Warship
  - Other Aircraft Carrier
  - Other Destroyer
  - Other Frigate
  - Other Landing
  - Other Auxiliary Ship
  - Other Merchant
true_ood:
  dock: {classes: [Dock]}
val_fraction: 0.1
seed: 0
