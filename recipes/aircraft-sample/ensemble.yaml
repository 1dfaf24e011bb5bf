# Four members that train independently, at four times the baseline's cost.
#   finegrain train aircraft-sample/ensemble --data DATA --out out/ensemble
version: 1
extends: baseline.yaml
method: {name: ensemble, members: 4}
