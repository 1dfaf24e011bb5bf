# The detector that catches the most unknown classes, for any hierarchy: two frozen backbones side by side.
# It needs the extra `transformers`, and downloads SigLIP-base (813 MB) and DINOv2-small (88 MB).
version: 1
model:
  backbone: ["hf:google/siglip-base-patch16-224", "hf:facebook/dinov2-small"]
  image_size: [224, 224]
  freeze: all
  inference: auto
  draft: false
train: {optimizer: lda}
scores: [relative_discriminant, discriminant, mahalanobis, msp]
detector: {novel: relative_discriminant, foreign: mahalanobis, thresholds: out_of_fold, accept: 0.95, precision: 0.8}
