# Cross-entropy on the aircraft sample at MixOE's published size. The other recipes in this folder extend it.
#   finegrain train aircraft-seeds/baseline --data DATA --out out/baseline
version: 1
extends: ../bases/published.yaml
hierarchy: aircraft-sample-draws
train: {epochs: 50}
