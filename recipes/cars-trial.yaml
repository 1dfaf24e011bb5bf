# Seven training methods beside their control on the cars, each at the better of two settings.
#   finegrain run cars-trial --data DATA --out out/cars-trial
version: 1
compare:
  - cars-trial/baseline.yaml
  - cars-trial/control.yaml
  - cars-trial/oe.yaml
  - cars-trial/mixoe-linear.yaml
  - cars-trial/mixoe-cut.yaml
  - cars-trial/ternary-mixoe-linear.yaml
  - cars-trial/ternary-mixoe-cut.yaml
  - cars-trial/split-ensemble.yaml
  - cars-trial/ascood.yaml
draws: 3
report: {choose: true, width: column}
