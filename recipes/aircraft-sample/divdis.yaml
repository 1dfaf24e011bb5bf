# DivDis: the same ensemble as hdr, trained to be independent on outliers.
#   finegrain train aircraft-sample/divdis --data DATA --out out/divdis
version: 1
extends: a2d.yaml
method: divdis
