# Cross-entropy on ShipRSImageNet at MixOE's published settings. It wants a GPU.
#   finegrain train ships/baseline --data DATA --out out/baseline
version: 1
extends: ../bases/published.yaml
hierarchy: ship-rs-imagenet
