# The transformer `vit_4m` from scratch on Fashion-MNIST. The other recipes in this folder start from its weights.
#   finegrain train fashion-mnist-vit/baseline --data DATA --out out/baseline
version: 1
hierarchy: fashion-mnist
model: {backbone: vit_4m, image_size: [20, 20]}
train: {epochs: 12, batch_size: 32, lr: 5e-4, weight_decay: 0.05, clip_norm: 1, augment: [], checkpoint: last, precision: bf16}
