# bases/best on the bird sample over ten draws, beside ProHOC, and with a catalogue as another protocol.
#   finegrain run samples/birds --data DATA --out out/birds
version: 1
extends: ../bases/best.yaml
hierarchy: birds-sample
scores:
  - relative_discriminant
  - discriminant
  - mahalanobis
  - {name: combined, of: [relative_discriminant, class_names]}
  - {name: class_names, catalogue: cub}
detector: {prohoc: true}
draws: 10
