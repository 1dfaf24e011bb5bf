# VAN-tiny on CelebA's 37 attributes at the SLU authors' settings. It wants a GPU.
#   finegrain train celeba-attributes/van-tiny --data DATA --out out/van-tiny
version: 1
hierarchy: celeba-attributes
model: {backbone: van_tiny, image_size: [218, 178]}
train:
  epochs: 50
  batch_size: 128
  optimizer: adam
  lr: 1e-3
  warmup: 0
  schedule: step
  milestones: [0.6, 0.85]
  augment:
    - {name: HorizontalFlip}
    - {name: RandomResizedCrop, size: [218, 178], scale: [0.7, 1]}
scores:
  - {name: slu, parameters: all, images: 9000, rank: 100, sketch_size: 10000}
  - {name: local_ensemble, parameters: all, images: 9000, memory: 3p}
  - {name: diagonal_laplace, parameters: all, images: 9000}
seed: 0
