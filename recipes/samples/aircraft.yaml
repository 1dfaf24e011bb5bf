# bases/best on the aircraft sample over ten draws, beside ProHOC, and with a catalogue as another protocol.
#   finegrain run samples/aircraft --data DATA --out out/aircraft
version: 1
extends: ../bases/best.yaml
hierarchy: aircraft-sample-whole
scores:
  - relative_discriminant
  - discriminant
  - mahalanobis
  - {name: combined, of: [relative_discriminant, class_names]}
  - {name: class_names, catalogue: fgvc-aircraft}
detector: {prohoc: true}
draws: 10
