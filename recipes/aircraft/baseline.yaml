# Cross-entropy on all of FGVC-Aircraft at MixOE's published settings. It wants a GPU.
#   finegrain train aircraft/baseline --data DATA --out out/baseline
version: 1
extends: ../bases/published.yaml
hierarchy: fgvc-aircraft
