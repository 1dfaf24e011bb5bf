# Cross-entropy on generated shapes. The other recipes in this folder extend it.
#   finegrain train quickstart/baseline --out out/baseline
version: 1
hierarchy: silhouettes
model: {backbone: resnet_mini, image_size: [48, 48]}
method: baseline
train: {epochs: 12, batch_size: 32, lr: 5e-3, checkpoint: last}
seed: 0
