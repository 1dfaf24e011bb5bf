# MixOE's split 0 of FGVC-Aircraft: 90 known variants, and the test images of the other ten.
# Zhang et al., 2023. Their coarse OOD sets are birds, butterflies and cars; here it is Stanford Dogs.
version: 1
name: aircraft-mixoe-0
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b}
levels: [manufacturer, family, variant]
holdout_sets:
  fine: [A300B4, An-12, 737-900, CRJ-200, Cessna 172, EMB-120, E-170, Il-76, MD-87, Tornado]
holdout_images: test
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
