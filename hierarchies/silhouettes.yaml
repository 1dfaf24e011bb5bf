# Generated aircraft shapes. The data is synthetic, and needs no download.
# Makers differ in their wings, families in their engines, and variants in their tailplanes.
version: 1
name: silhouettes
source: {kind: silhouettes, per_class: 60}
levels: [maker, family, variant]
holdout:
  maker: [Gull, Kite, Talon]
  family: [Plank 400, Swift 100, Delta 200]
  variant: [Plank 100C, Swift 200A, Delta 400B, Moth 200C]
true_ood:
  shapes: {kind: silhouettes, subject: foreign, per_class: 100}
holdout_images: test
test_fraction: 0.3
val_fraction: 0.1
seed: 0
