# The aircraft sample with sampled hold-outs, for `--draws`, on whole photographs.
version: 1
name: aircraft-sample-whole
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b, missing: skip}
levels: [manufacturer, family, variant]
holdout:
  manufacturer: {sample: 2}
  family: {sample: 3}
  variant: {sample: 1}
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
