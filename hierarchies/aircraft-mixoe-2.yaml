# MixOE's split 2 of FGVC-Aircraft: 90 known variants, and the test images of the other ten.
# Zhang et al., 2023. Their coarse OOD sets are birds, butterflies and cars; here it is Stanford Dogs.
version: 1
name: aircraft-mixoe-2
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b}
levels: [manufacturer, family, variant]
holdout_sets:
  fine: [ATR-42, A310, Beechcraft 1900, 737-700, 757-300, Hawk T1, Cessna 525, Falcon 900, C-47, F-16A/B]
holdout_images: test
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
