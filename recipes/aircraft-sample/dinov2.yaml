# A frozen DINOv2 with a linear head on whole photographs: a detector to export.
#   finegrain train aircraft-sample/dinov2 --data DATA --out out/dinov2
version: 1
hierarchy: aircraft-sample
model: {backbone: "hf:facebook/dinov2-small", image_size: [224, 224], freeze: all}
# DINOv2's features can be negative, which rules out ash and scale.
scores: [discriminant, msp, temperature, max_logit, energy, entropy, gen, mahalanobis, relative_mahalanobis,
         mahalanobis_pp, knn, vim, react, nnguide, fdbd, path_probability]
seed: 0
