# All of FGVC-Aircraft (Maji et al., 2013), with hold-outs at three levels and Stanford Dogs as true OOD.
# Each level mixes airliners with other kinds of aircraft. Near twins stay on one side: the DC-3 and the C-47, Canadair
# and Bombardier, Douglas and McDonnell Douglas, and the two Lockheeds.
version: 1
name: fgvc-aircraft
source: {kind: fgvc_aircraft, root: fgvc-aircraft-2013b}
levels: [manufacturer, family, variant]
holdout:
  manufacturer: [Dassault Aviation, Fokker, Panavia, Piper, Tupolev]
  family: [A340, Boeing 757, Cessna 208, DHC-6, Embraer E-Jet]
  variant: [A319, 737-500, 747-300, 767-400, CRJ-900, Gulfstream V]
true_ood:
  dogs: {kind: folder, root: stanford-dogs/Images}
val_fraction: 0.1
seed: 0
tree:
  ATR:
    ATR-42: [ATR-42]
    ATR-72: [ATR-72]
  Airbus:
    A300: [A300B4]
    A310: [A310]
    A320: [A318, A319, A320, A321]
    A330: [A330-200, A330-300]
    A340: [A340-200, A340-300, A340-500, A340-600]
    A380: [A380]
  Antonov:
    An-12: [An-12]
  Beechcraft:
    Beechcraft 1900: [Beechcraft 1900]
    King Air: [Model B200]
  Boeing:
    Boeing 707: [707-320]
    Boeing 717: [Boeing 717]
    Boeing 727: [727-200]
    Boeing 737: [737-200, 737-300, 737-400, 737-500, 737-600, 737-700, 737-800, 737-900]
    Boeing 747: [747-100, 747-200, 747-300, 747-400]
    Boeing 757: [757-200, 757-300]
    Boeing 767: [767-200, 767-300, 767-400]
    Boeing 777: [777-200, 777-300]
  Bombardier Aerospace:
    Global Express: [Global Express]
  British Aerospace:
    BAE 146: [BAE 146-200, BAE 146-300]
    BAE-125: [BAE-125]
    Hawk T1: [Hawk T1]
  Canadair:
    CRJ-200: [CRJ-200]
    CRJ-700: [CRJ-700, CRJ-900]
    Challenger 600: [Challenger 600]
  Cessna:
    Cessna 172: [Cessna 172]
    Cessna 208: [Cessna 208]
    Cessna Citation: [Cessna 525, Cessna 560]
  Cirrus Aircraft:
    SR-20: [SR-20]
  Dassault Aviation:
    Falcon 2000: [Falcon 2000]
    Falcon 900: [Falcon 900]
  Dornier:
    Dornier 328: [Dornier 328]
  Douglas Aircraft Company:
    C-47: [C-47]
    DC-3: [DC-3]
    DC-6: [DC-6]
    DC-8: [DC-8]
  Embraer:
    EMB-120: [EMB-120]
    Embraer E-Jet: [E-170, E-190, E-195]
    Embraer ERJ 145: [ERJ 135, ERJ 145]
    Embraer Legacy 600: [Embraer Legacy 600]
  Eurofighter:
    Eurofighter Typhoon: [Eurofighter Typhoon]
  Fairchild:
    Metroliner: [Metroliner]
  Fokker:
    Fokker 100: [Fokker 100]
    Fokker 50: [Fokker 50]
    Fokker 70: [Fokker 70]
  Gulfstream Aerospace:
    Gulfstream: [Gulfstream IV, Gulfstream V]
  Ilyushin:
    Il-76: [Il-76]
  Lockheed Corporation:
    C-130: [C-130]
    L-1011: [L-1011]
  Lockheed Martin:
    F-16: [F-16A/B]
  McDonnell Douglas:
    DC-10: [DC-10]
    DC-9: [DC-9-30]
    F/A-18: [F/A-18]
    MD-11: [MD-11]
    MD-80: [MD-80, MD-87]
    MD-90: [MD-90]
  Panavia:
    Tornado: [Tornado]
  Piper:
    PA-28: [PA-28]
  Robin:
    DR-400: [DR-400]
  Saab:
    Saab 2000: [Saab 2000]
    Saab 340: [Saab 340]
  Supermarine:
    Spitfire: [Spitfire]
  Tupolev:
    Tu-134: [Tu-134]
    Tu-154: [Tu-154]
  Yakovlev:
    Yak-42: [Yak-42]
  de Havilland:
    DH-82: [DH-82]
    DHC-1: [DHC-1]
    DHC-6: [DHC-6]
    Dash 8: [DHC-8-100, DHC-8-300]
