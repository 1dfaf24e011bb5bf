"""The review page at 50,000 synthetic pictures in Chromium, and the memory that one huge JPEG takes."""

import logging
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from timing import empty_cache

import finegrain

PICTURES, KNOWN, NEW = 50_000, 10, 10
SMALL = {"model.backbone": "resnet_mini", "model.image_size": 16, "model.inference": "fp32"}
STEPS = {
    "Go to a group": "ArrowDown",
    "Name it": "Enter n Tab Enter",
    "Go to a picture": "ArrowRight ArrowRight",
    "The large view": "v Escape",
    "More like these": "l Escape",
    "Select a whole group": "ArrowDown a",
    "Mark it irrelevant": "i",
    "Undo and redo": "u r u",
    "Merge": "ArrowDown g 1 Enter",
    "The view that checks": "2 ArrowRight",
    "Confirm a screenful": "c",
    "Download": "s",
}
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
PEAK = "import finegrain, sys; finegrain.{}(*sys.argv[1:]); print(open('/proc/self/status').read())"


def write_classes(folder: Path, classes: int, count: int) -> None:
    rng = np.random.default_rng(count)
    for number in range(classes):
        pattern = np.random.default_rng(number).uniform(0, 200, (4, 4, 3))
        (folder / str(number)).mkdir(parents=True)
        for row in range(count):
            pixels = (pattern + rng.uniform(0, 55, pattern.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((64, 64)).save(folder / f"{number}/{row}.png")


def milliseconds(page: Page, key: str) -> float:
    started = time.perf_counter()
    page.keyboard.press(key)
    page.evaluate(PAINTED)
    return 1e3 * (time.perf_counter() - started)


def peak_megabytes(function: str, *paths: Path) -> int:
    status = subprocess.run([sys.executable, "-c", PEAK.format(function), *paths], capture_output=True, check=True)
    return int(status.stdout.split(b"VmHWM:")[1].split()[0]) // 1024


def main() -> None:
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    with empty_cache() as folder, sync_playwright() as driver:
        write_classes(folder / "photos", KNOWN, 40)
        write_classes(folder / "new", KNOWN + NEW, PICTURES // (KNOWN + NEW))
        finegrain.fit(folder / "photos", detector := folder / "detector", effort="quick", set=SMALL)
        finegrain.discover(detector, folder / "new", folder / "review")
        page, started = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), time.perf_counter()
        page.goto((folder / "review/index.html").as_uri())
        print(f"Opening: {time.perf_counter() - started:.1f} s")
        for name, keys in STEPS.items():
            print(f"{name}: {max(milliseconds(page, key) for key in keys.split()):.0f} ms", flush=True)
        Image.effect_noise((1000, 1000), 60).convert("RGB").resize((10_000, 10_000)).save(huge := folder / "huge.jpg")
        for function in ("predict", "discover"):
            print(f"{function} of 100 megapixels: {peak_megabytes(function, detector, huge, folder / function)} MB")


if __name__ == "__main__":
    main()
