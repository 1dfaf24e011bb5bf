# Twenty variants of FGVC-Aircraft (Maji et al., 2013), small enough for two cores.
# It reads a copy of the dataset that holds only their images; docs/results.md lists them.
version: 1
name: aircraft-sample
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b, missing: skip}
levels: [manufacturer, family, variant]
holdout:
  manufacturer: [Dassault Aviation, Fokker]
  family: [Boeing 767, Embraer ERJ 145, CRJ-700]
  variant: [747-300]
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
