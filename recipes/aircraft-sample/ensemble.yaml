# Three members that train independently, at three times the baseline's cost.
#   finegrain train aircraft-sample/ensemble --data DATA --out out/ensemble
version: 1
extends: baseline.yaml
method: {name: ensemble, members: 3}
