# The same with a true vision transformer of the same size.
#   finegrain train celeba-attributes-sample/vit-4m --data DATA --out out/vit-4m
version: 1
extends: van-tiny.yaml
model: {backbone: vit_4m}
train: {lr: 5e-4}
