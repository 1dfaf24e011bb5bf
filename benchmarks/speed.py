"""finegrain beside its peers, on the aircraft sample and the CPU. Run it on an otherwise idle Linux machine."""

import argparse
import logging
import os
from pathlib import Path

from epochs import epochs
from loading import loading
from overheads import metrics, repeats, startup
from scoring import scoring

from finegrain._util.devices import environment

PARTS = {part.__name__: part for part in (loading, epochs, scoring, repeats, metrics, startup)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the samples")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    os.environ["ACCELERATE_USE_CPU"] = "true"
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    print(environment(), "\n\n| Work | finegrain | Peer | Ratio |\n|---|---|---|---|")
    for name in arguments.only:
        for result in PARTS[name](arguments.data):
            print(result.row(), flush=True)
