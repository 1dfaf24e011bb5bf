# Cross-entropy on small pictures of the cars sample. The other recipes in this folder start from its weights.
#   finegrain train cars-trial/baseline --data DATA --out out/baseline
version: 1
hierarchy: cars-sample-tuning
model: {backbone: resnet18, image_size: [64, 96]}
train: {epochs: 14, lr: 2e-3, checkpoint: last, precision: bf16}
scores: [msp, max_logit, energy, nnguide]
