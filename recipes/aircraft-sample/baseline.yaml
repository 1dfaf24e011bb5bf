# Cross-entropy on the aircraft sample. The other recipes in this folder extend it.
#   finegrain train aircraft-sample/baseline --data DATA --out out/baseline
version: 1
hierarchy: aircraft-sample
model: {backbone: resnet18, pretrained: true, image_size: [96, 144]}
method: baseline
train: {epochs: 12, batch_size: 32, optimizer: adamw, lr: 1e-3}
seed: 0
