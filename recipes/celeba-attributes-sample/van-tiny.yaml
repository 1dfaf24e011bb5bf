# SLU and its baselines at 3p, over all of VAN-tiny's parameters, on small CelebA faces.
#   finegrain train celeba-attributes-sample/van-tiny --data DATA --out out/van-tiny
version: 1
hierarchy: celeba-attributes-sample
model: {backbone: van_tiny, image_size: [32, 32]}
train: {epochs: 3, batch_size: 64, lr: 2e-3, checkpoint: last}
scores:
  - {name: slu, parameters: all, images: 64, memory: 3p, rank: 50, sketch: sparse}
  - {name: local_ensemble, parameters: all, images: 64, memory: 3p}
  - {name: diagonal_laplace, parameters: all, images: 64}
  - max_logit
seed: 0
