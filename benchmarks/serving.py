"""Boxes beside ready crops, and the server beside `Detector.predict`. Run it on an otherwise idle machine.

python benchmarks/serving.py DETECTOR DATA
"""

import argparse
import io
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from PIL import Image
from timing import median_times, processor

from finegrain import Detector
from finegrain.data.boxes.box import extent_of
from finegrain.data.boxes.placing import open_boxes

PICTURES, CLIENTS, ROUNDS = 96, 16, 5


def boxes_and_crops(frames: Path) -> tuple[dict[Path, list], list[bytes]]:
    """Some real boxes by their frames, and the same as PNG files."""
    boxes, crops = dict[Path, list](), []
    for placed in [box for box in open_boxes(frames / "labels", [frames]).boxes if not box.error][:PICTURES]:
        boxes.setdefault(placed.path, []).append(extent_of(placed.box))
        Image.open(placed.path).crop(placed.box).save(file := io.BytesIO(), "PNG")
        crops.append(file.getvalue())
    return boxes, crops


@contextmanager
def server(detector: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "finegrain", "serve", str(detector), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                while client.get("/readyz").status_code != 200:
                    time.sleep(0.1)
                yield client, psutil.Process(process.pid)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory")
    arguments = parser.parse_args()
    detector, (boxes, crops) = Detector.load(arguments.detector), boxes_and_crops(arguments.data / "aquarium/test")
    with server(arguments.detector) as (client, process), ThreadPoolExecutor(CLIENTS) as clients:

        def ask(crop: bytes) -> None:
            client.post("/predict", files={"files": ("crop.png", crop)}).raise_for_status()

        rivals = {
            "Ready crops, as one batch": lambda: detector.predict(crops),
            "Boxes in their frames": lambda: detector.predict(list(boxes), boxes=list(boxes.values())),
            f"The server, with {CLIENTS} clients": lambda: list(clients.map(ask, crops)),
            "Ready crops, one by one": lambda: list(map(detector.predict, crops)),
            "The server, with one client": lambda: list(map(ask, crops)),
        }
        print(processor())
        for name, seconds in median_times(rivals, ROUNDS).items():
            print(f"{name}: {1e3 * seconds / len(crops):.1f} ms a picture", flush=True)
        for fifth in range(1, 6):
            list(clients.map(ask, (crops[number % len(crops)] for number in range(arguments.requests // 5))))
            print(f"After {fifth * arguments.requests // 5:,} requests: {process.memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
