# SNGP's ablation with the spectral bound under a linear head.
#   finegrain train aircraft-sample/sngp-bound-only --data DATA --out out/sngp-bound-only
version: 1
extends: sngp.yaml
model: {head: {gaussian_process: false}}
