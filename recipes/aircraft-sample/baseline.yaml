# Cross-entropy on the aircraft sample. The other recipes in this folder extend it.
#   finegrain train aircraft-sample/baseline --data DATA --out out/baseline
version: 1
hierarchy: aircraft-sample
model: {backbone: resnet18, pretrained: true, image_size: [96, 144]}
method: baseline
train:
  epochs: 18
  batch_size: 32
  optimizer: adamw
  lr: 1.5e-3
  augment:
    - {name: HorizontalFlip}
    - {name: Affine, scale: [0.9, 1.25], keep_ratio: true, translate_percent: [-0.06, 0.06], border_mode: 1, p: 1}
    - {name: RandomBrightnessContrast}
  # 91 validation images are too few to rank the epochs and to set the detector's thresholds too.
  checkpoint: last
seed: 0
