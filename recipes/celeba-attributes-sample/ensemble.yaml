# Three VAN-tinies: the deep ensemble at a memory of 3p.
#   finegrain train celeba-attributes-sample/ensemble --data DATA --out out/ensemble
version: 1
extends: van-tiny.yaml
method: {name: ensemble, members: 3}
scores: [logit_variance]
