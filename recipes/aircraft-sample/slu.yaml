# The baseline, scored by SLU and its baselines over the head, and tested on corrupted images.
#   finegrain train aircraft-sample/slu --data DATA --out out/slu
version: 1
extends: baseline.yaml
scores: [slu, local_ensemble, diagonal_laplace, msp]
shift: {images: 100}
