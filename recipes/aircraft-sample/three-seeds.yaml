# The part of aircraft-sample-study that is repeated over three seeds.
#   finegrain run aircraft-sample/three-seeds --data DATA --out out/study
version: 1
compare:
  - ../aircraft-sample.yaml
  - split-ensemble.yaml
seeds: 3
