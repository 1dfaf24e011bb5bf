"""Many classes, many hold-outs and many embeddings, all synthetic. Memory is a command's peak resident set."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from timing import empty_cache, median_times, processor

import finegrain

WIDTH, LEVELS = 384, ["family", "genus", "species"]


def lineages(labels: np.ndarray) -> pd.DataFrame:
    names = zip(LEVELS, (100, 10, 1), strict=True)
    return pd.DataFrame({level: np.char.add(level[0], (labels // size).astype(str)) for level, size in names})


def embeddings(classes: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    means = sum(0.2 * rng.standard_normal((classes, WIDTH), np.float32)[np.arange(classes) // n] for n in (100, 10, 1))
    features = rng.standard_normal((count, WIDTH), np.float32)
    for start in range(0, count, classes):
        features[start : start + classes] += means[: count - start]
    return features, labels


def write_recipe(folder: Path, source: str, held_out: int, keys: str) -> Path:
    holdout = f"holdout: {{species: {{sample: {held_out}}}}}"
    (folder / "hierarchy.yaml").write_text(f"source: {source}\nlevels: {LEVELS}\n{holdout}\n")
    (folder / "recipe.yaml").write_text(f"hierarchy: hierarchy.yaml\n{keys}\n")
    return folder / "recipe.yaml"


def on_embeddings(folder: Path, classes: int, count: int, held_out: int) -> Path:
    features, labels = embeddings(classes, count)
    folder.mkdir()
    np.save(folder / "features.npy", features)
    lineages(labels).rename_axis("id").to_csv(folder / "labels.csv")
    source = "{kind: embeddings, file: labels.csv, vectors: features.npy}"
    return write_recipe(folder, source, held_out, "extends: bases/best")


def command(*words: object) -> tuple[float, float]:
    """Seconds and gigabytes."""
    start = time.perf_counter()
    script = (
        "import atexit, finegrain.cli as c; atexit.register(lambda: print(open('/proc/self/status').read())); c.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def classes(folder: Path) -> Iterator[str]:
    """Four noise pictures of each, on a frozen `resnet_mini` with the default head and scores."""
    rng = np.random.default_rng(0)
    for lineage in lineages(np.arange(10_000)).to_numpy():
        (leaf := folder.joinpath("photos", *lineage)).mkdir(parents=True)
        for number, pixels in enumerate(rng.integers(128, size=(4, 16, 16, 3)) + rng.integers(128, size=3)):
            Image.fromarray(pixels.astype(np.uint8)).save(leaf / f"{number}.png")
    model = "model: {backbone: resnet_mini, image_size: 16, freeze: all}"
    recipe = write_recipe(folder, "{kind: folder, root: photos}", 30, model)
    for step, given in (("train", recipe), ("report", folder / "train"), ("export", folder / "train")):
        yield f"10,000 classes, {step}: {command(step, given, '--out', folder / step)[1]:.2f} GB"


def holdouts(folder: Path) -> Iterator[str]:
    times = []
    for count in (30, 1000):
        run = finegrain.train(on_embeddings(folder / str(count), 2000, 20_000, count), folder / f"run{count}")
        times.append(command("report", run.folder, "--out", folder / f"report{count}")[0])
    yield f"A report with 1,000 held-out classes: {times[1]:.1f} s, {times[1] / times[0]:.2f}× that with 30"


def million(folder: Path) -> Iterator[str]:
    for count in (100_000, 1_000_000):
        recipe = on_embeddings(folder / str(count), 1000, count, 30)
        yield "{:,} embeddings: {:.0f} s, {:.2f} GB".format(
            count, *command("train", recipe, "--out", folder / f"r{count}")
        )


def fit(folder: Path) -> Iterator[str]:
    features, labels = embeddings(1000, 100_000)
    names, rivals = lineages(labels).to_numpy().tolist(), {}
    rivals["Detector.fit"] = lambda: finegrain.Detector.fit(features, names)
    for solver in ("svd", "lsqr"):
        rivals[f"scikit-learn, {solver}"] = lambda own=solver: LinearDiscriminantAnalysis(own).fit(features, labels)
    yield ", ".join(f"{name}: {time:.1f} s" for name, time in median_times(rivals, 3).items())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (classes, holdouts, million, fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    print(processor())
    for name in parser.parse_args().only:
        with empty_cache() as scratch:
            for line in parts[name](scratch):
                print(line, flush=True)
