# bases/best on the car sample over ten draws, beside ProHOC, and with a catalogue as another protocol.
#   finegrain run samples/cars --data DATA --out out/cars
version: 1
extends: ../bases/best.yaml
hierarchy: cars-sample
scores:
  - relative_discriminant
  - discriminant
  - mahalanobis
  - {name: combined, of: [relative_discriminant, class_names]}
  - {name: class_names, catalogue: stanford-cars}
detector: {prohoc: true}
draws: 10
