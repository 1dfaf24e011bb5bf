"""ShipRSImageNet's classes."""

# Each level's ids count from 1 in this order. Some categories of types are inferred, so the files' ids win.
_TREE = {
    "Other Ship": {
        "Other Ship": ["Other Ship"],
    },
    "Warship": {
        "Other Warship": ["Other Warship"],
        "Submarine": ["Submarine"],
        "Aircraft Carrier": ["Other Aircraft Carrier", "Enterprise", "Nimitz", "Midway"],
        "Cruiser": ["Ticonderoga"],
        "Destroyer": ["Other Destroyer", "Atago DD", "Arleigh Burke DD", "Hatsuyuki DD", "Hyuga DD", "Asagiri DD"],
        "Frigate": ["Other Frigate", "Perry FF"],
        "Patrol": ["Patrol"],
        "Landing": [
            "Other Landing",
            "YuTing LL",
            "YuDeng LL",
            "YuDao LL",
            "YuZhao LL",
            "Austin LL",
            "Osumi LL",
            "Wasp LL",
            "LSD 41 LL",
            "LHA LL",
        ],
        "Commander": ["Commander"],
        "Auxiliary Ships": [
            "Other Auxiliary Ship",
            "Medical Ship",
            "Test Ship",
            "Training Ship",
            "AOE",
            "Masyuu AS",
            "Sanantonio AS",
            "EPF",
        ],
    },
    "Merchant": {
        "Other Merchant": ["Other Merchant"],
        "Container Ship": ["Container Ship"],
        "RoRo": ["RoRo"],
        "Cargo": ["Cargo"],
        "Barge": ["Barge"],
        "Tugboat": ["Tugboat"],
        "Ferry": ["Ferry"],
        "Yacht": ["Yacht"],
        "Sailboat": ["Sailboat"],
        "Fishing Vessel": ["Fishing Vessel"],
        "Oil Tanker": ["Oil Tanker"],
        "Hovercraft": ["Hovercraft"],
        "Motorboat": ["Motorboat"],
    },
    "Dock": {
        "Dock": ["Dock"],
    },
}
TYPES = [(top, category, name) for top in _TREE for category, names in _TREE[top].items() for name in names]
NAMES = [list(dict.fromkeys(lineage[depth] for lineage in TYPES)) for depth in range(3)]
