# A 4M-parameter vision transformer from scratch on the CelebA sample, at a size that two cores can train.
#   finegrain run celeba-sample/vit-4m --data DATA --out out/celeba
version: 1
hierarchy: celeba-sample
model: {backbone: vit_4m, image_size: [32, 32]}
train: {epochs: 8, batch_size: 32, lr: 5e-4, weight_decay: 0.05}
seed: 0
