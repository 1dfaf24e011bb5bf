# SNGP's ablation with the Gaussian process and no spectral bound.
#   finegrain train aircraft-sample/sngp-gp-only --data DATA --out out/sngp-gp-only
version: 1
extends: sngp.yaml
model: {head: {spectral_bound: null}}
