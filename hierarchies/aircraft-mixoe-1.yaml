# MixOE's split 1 of FGVC-Aircraft: 90 known variants, and the test images of the other ten.
# Zhang et al., 2023. Their coarse OOD sets are birds, butterflies and cars; here it is Stanford Dogs.
version: 1
name: aircraft-mixoe-1
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b}
levels: [manufacturer, family, variant]
holdout_sets:
  fine: [727-200, 737-500, 737-900, 747-300, 767-200, Global Express, BAE 146-200, Falcon 900, E-170, F-16A/B]
holdout_images: test
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
