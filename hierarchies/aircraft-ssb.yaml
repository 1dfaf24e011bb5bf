# The Semantic Shift Benchmark's split of FGVC-Aircraft: 50 known variants, and easy and hard unknown ones.
# Vaze et al., 2022. As in published results, the medium classes count as hard.
version: 1
name: aircraft-ssb
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b}
levels: [manufacturer, family, variant]
holdout_sets:
  easy: [
    ATR-42, ATR-72, Beechcraft 1900, Model B200, Falcon 2000, Falcon 900, Metroliner, Gulfstream IV,
    Gulfstream V, Il-76, C-130, L-1011, F-16A/B, Tornado, PA-28, DR-400, Saab 2000, Saab 340, Tu-134, Tu-154]
  hard: [
    A320, A321, A340-500, A340-600, 737-600, 737-700, 737-800, 737-900, 747-300, 747-400, 757-300, 767-400,
    777-300, Hawk T1, Challenger 600, Cessna 525, Cessna 560, DC-6, DC-8, ERJ 135, ERJ 145, Embraer Legacy 600,
    Fokker 70, MD-11, MD-80, MD-87, MD-90, DHC-6, DHC-8-100, DHC-8-300]
holdout_images: test
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
