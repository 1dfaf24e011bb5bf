# The same ensemble as hdr, with no diversity term.
#   finegrain train aircraft-sample/hdr-control --data DATA --out out/hdr-control
version: 1
extends: hdr.yaml
method: {weight: 0}
