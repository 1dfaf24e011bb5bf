# HDR beside A2D, DivDis and no diversity term, on a frozen DINOv2 over three seeds.
#   finegrain run aircraft-sample-diversity --data DATA --out out/aircraft-sample-diversity
version: 1
compare:
  - aircraft-sample/hdr-control.yaml
  - aircraft-sample/hdr.yaml
  - aircraft-sample/a2d.yaml
  - aircraft-sample/divdis.yaml
seeds: 3
