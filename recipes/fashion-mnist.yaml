# Split-Ensemble beside the baseline and a deep ensemble on Fashion-MNIST, over three seeds.
#   finegrain run fashion-mnist --data /usr/share/datasets --out out/fashion-mnist
version: 1
compare:
  - fashion-mnist/baseline.yaml
  - fashion-mnist/ensemble.yaml
  - fashion-mnist/split-ensemble.yaml
  - fashion-mnist/split-ensemble-random.yaml
seeds: 3
