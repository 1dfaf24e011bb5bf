# Cross-entropy on CelebA's attribute tree at MixOE's published settings. It wants a GPU.
#   finegrain train celeba/baseline --data DATA --out out/baseline
version: 1
extends: ../bases/published.yaml
hierarchy: celeba
