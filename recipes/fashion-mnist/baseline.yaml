# Cross-entropy on Fashion-MNIST, from scratch. The other recipes in this folder extend it.
#   finegrain train fashion-mnist/baseline --data /usr/share/datasets --out out/baseline
version: 1
hierarchy: fashion-mnist
model: {backbone: resnet_mini, image_size: [28, 28]}
method: baseline
train: {epochs: 8, batch_size: 64, lr: 5e-3, checkpoint: last}
seed: 0
