# Eight training methods beside their control on plankton, a subject that the ResNet-18 has to learn.
#   finegrain run plankton-trial --data DATA --out out/plankton-trial
version: 1
compare:
  - plankton-trial/baseline.yaml
  - plankton-trial/control.yaml
  - plankton-trial/oe.yaml
  - plankton-trial/mixoe-linear.yaml
  - plankton-trial/mixoe-cut.yaml
  - plankton-trial/ternary-mixoe-linear.yaml
  - plankton-trial/ternary-mixoe-cut.yaml
  - plankton-trial/split-ensemble.yaml
  - plankton-trial/sngp.yaml
  - plankton-trial/hdr.yaml
draws: 3
report: {choose: true, width: column}
