# The same protocol with a true vision transformer of the same size. It wants a GPU.
#   finegrain train celeba-attributes/vit-4m --data DATA --out out/vit-4m
version: 1
extends: van-tiny.yaml
model: {backbone: vit_4m}
train: {optimizer: adamw, lr: 5e-4, weight_decay: 0.05, warmup: 0.05, schedule: cosine}
