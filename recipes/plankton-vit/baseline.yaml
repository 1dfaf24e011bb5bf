# The transformer `vit_4m` from scratch on plankton. The other recipes in this folder start from its weights.
#   finegrain train plankton-vit/baseline --data DATA --out out/baseline
version: 1
extends: ../plankton-trial/baseline.yaml
model: {backbone: vit_4m, image_size: 32}
train: {epochs: 60, batch_size: 32, lr: 5e-4, weight_decay: 0.05, clip_norm: 1}
