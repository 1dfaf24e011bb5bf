# A pretrained ResNet-18 on plankton, turned by any angle. The other ResNets in this folder start from its weights.
#   finegrain train plankton-trial/baseline --data DATA --out out/baseline
version: 1
hierarchy: plankton
model: {backbone: resnet18, image_size: 64, shape: pad}
train:
  epochs: 24
  lr: 2e-3
  warmup: 0.1
  checkpoint: last
  augment:
    - HorizontalFlip
    - {name: Affine, rotate: [-180, 180], scale: [0.9, 1.1], border_mode: 1, p: 1}
scores: [msp, max_logit, energy, relative_discriminant]
