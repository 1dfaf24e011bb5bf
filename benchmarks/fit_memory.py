"""The peak memory and the disk that `fit` takes for 5,000 and for 50,000 synthetic pictures.

    python benchmarks/fit_memory.py

The backbone is a tiny one, so that the run is short. Its features are narrower than a real backbone's.
"""

import subprocess
import sys

from review import write_classes
from timing import empty_cache

COUNTS, CLASSES, SIDE = (5_000, 50_000), 20, 96
FIT = f"""import finegrain, sys
finegrain.fit(*sys.argv[1:], effort="quick", set={{"model.backbone": "resnet_mini", "model.image_size": {SIDE}}})
print(open("/proc/self/status").read())
"""


def main() -> None:
    print("| Pictures | Their pixels | Peak memory | Cache | Detector |\n|---|---|---|---|---|")
    for count in COUNTS:
        with empty_cache() as folder:
            write_classes(folder / "photos", CLASSES, count // CLASSES)
            command = [sys.executable, "-c", FIT, folder / "photos", folder / "detector"]
            status = subprocess.run(command, capture_output=True, check=True).stdout
            peak = 1024 * int(status.split(b"VmHWM:")[1].split()[0])
            disk = [sum(file.stat().st_size for file in (folder / name).rglob("*")) for name in ("cache", "detector")]
        cells = (f"{size / 1e6:,.0f} MB" for size in (3 * SIDE**2 * count, peak, *disk))
        print(f"| {count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
