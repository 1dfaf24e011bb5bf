# Four members, fine-tuned from the baseline in their own order of the images.
#   finegrain train aircraft-sample/ensemble --data DATA --out out/ensemble
version: 1
# For wholly independent members, at four times the baseline's cost, remove `init` and `train`.
extends: baseline.yaml
init: baseline.yaml
method: {name: ensemble, members: 4}
train: {epochs: 2, lr: 5e-4}
