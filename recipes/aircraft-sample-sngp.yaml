# SNGP, its two ablations and DUQ beside the baseline on the aircraft sample.
#   finegrain run aircraft-sample-sngp --data DATA --out out/aircraft-sample-sngp
version: 1
compare:
  - aircraft-sample/baseline.yaml
  - aircraft-sample/sngp.yaml
  - aircraft-sample/sngp-bound-only.yaml
  - aircraft-sample/sngp-gp-only.yaml
  - aircraft-sample/duq.yaml
