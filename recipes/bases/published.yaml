# The model and schedule of MixOE's authors (Zhang et al., 2023), for recipes to extend.
version: 1
model: {backbone: resnet50.tv_in1k, pretrained: true, resize: [512, 512], image_size: [448, 448]}
train:
  epochs: 90
  batch_size: 32
  optimizer: sgd
  lr: 1e-3
  momentum: 0.9
  weight_decay: 1e-5
  schedule: cosine
  min_lr: 1e-6
  augment:
    - {name: HorizontalFlip, p: 0.5}
    - {name: ColorJitter, brightness: 0.1255, saturation: 0.5, contrast: 0, hue: 0, p: 1}
seed: 0
