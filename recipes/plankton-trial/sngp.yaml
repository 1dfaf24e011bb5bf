# SNGP, from the baseline's backbone.
#   finegrain train plankton-trial/sngp --data DATA --out out/sngp
version: 1
extends: control.yaml
method: sngp
scores: [dempster_shafer, gp_variance, msp, max_logit, relative_discriminant]
