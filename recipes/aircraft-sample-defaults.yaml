# The baseline, Split-Ensemble and MC dropout from their names alone, with no `init`, over three seeds.
#   finegrain run aircraft-sample-defaults --data DATA --out out/defaults
version: 1
hierarchy: aircraft-sample
model: {backbone: resnet18, image_size: [64, 96]}
train: {epochs: 12, precision: bf16}
grid: {method: [baseline, split_ensemble, mc_dropout]}
seeds: 3
