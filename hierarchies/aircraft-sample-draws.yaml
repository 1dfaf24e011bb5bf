# The aircraft sample with sampled hold-outs, for `--draws`, and each aircraft cropped to its box.
version: 1
name: aircraft-sample-draws
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b, missing: skip, crop: box}
levels: [manufacturer, family, variant]
holdout:
  manufacturer: {sample: 2}
  family: {sample: 3}
  variant: {sample: 1}
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
