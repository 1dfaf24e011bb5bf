# Every method and both frozen backbones on the aircraft sample. It takes hours on a CPU, and resumes.
#   finegrain run aircraft-sample-study --data DATA --out out/study
version: 1
compare:
  - aircraft-sample/three-seeds.yaml
  - aircraft-sample/ternary-mixoe-relatives.yaml
  - aircraft-sample/ensemble.yaml
  - aircraft-sample/mc-dropout.yaml
  - aircraft-sample-sngp.yaml
  - aircraft-sample/dinov2.yaml
  - aircraft-sample-diversity.yaml
  - aircraft-sample/resnet18-draws.yaml
  - aircraft-sample/dinov2-draws.yaml
