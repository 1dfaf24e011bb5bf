# Our own idea: TernaryMixOE that blends nearest relatives, towards lower confidence.
#   finegrain train aircraft-sample/ternary-mixoe-relatives --data DATA --out out/ternary-mixoe-relatives
version: 1
extends: ternary-mixoe-cut.yaml
method: {pairs: relatives, doubt: 0.5}
