"""How fully finegrain uses the device, each figure beside its limit; and what `thorough` then catches.

    python benchmarks/gpu.py DATA

It is meant for a GPU. On a CPU, `--only predict training --pictures 200` runs the parts that are short there.
"""

import argparse
import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from embedded import divided, pictures_of
from PIL import Image
from sample import plain_plan
from sklearn.metrics import roc_auc_score
from timing import empty_cache, seconds

from finegrain import Detector
from finegrain._util import distributed
from finegrain._util.devices import environment, on_device
from finegrain._util.parallel import usable_cores
from finegrain.data.finding import find_pictures
from finegrain.detector.first_fit import fit_pictures
from finegrain.detector.options import fit_options
from finegrain.models.build import Blueprint
from finegrain.models.features import frozen_features
from finegrain.training.loop import train_network
from finegrain.training.steps import build_optimizer

DEVICE, SIDE, DRAWS = distributed.device(), 224, 3
IS_GPU = DEVICE.type == "cuda"


def finished(work: Callable[[], object]) -> float:
    """Seconds until the device has done the work too."""
    return seconds(lambda: (work(), IS_GPU and torch.cuda.synchronize()))


def decode(file: Path) -> None:
    (picture := Image.open(file)).draft("RGB", (SIDE, SIDE))
    picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def predict(data: Path, count: int) -> Iterator[str]:
    files = find_pictures(data / "plankton-large")[:count]
    with multiprocessing.get_context("fork").Pool(usable_cores()) as cores:
        cores.map(decode, files)  # Nobody pays for the first read from the disk.
        decoding = len(files) / seconds(partial(cores.map, decode, files))
    kind, size = (torch.bfloat16, 256) if IS_GPU else (torch.float32, 8)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE, kind).eval()
    ready, steps = torch.randn(size, 3, SIDE, SIDE).to(DEVICE, kind), max(1, len(files) // size // 4)
    with torch.no_grad():
        finished(partial(model, ready))
        network = steps * size / finished(lambda: [model(ready) for _ in range(steps)])
    detector = Detector.fit(files[:40], [0, 1] * 20, effort="quick")
    rates = {"predict": len(files) / finished(partial(detector.predict, files))}
    with empty_cache():
        trunk, images = detector.encoder.network.frozen_trunk(), detector.read(files)
        rates["embedding for quick"] = len(files) / finished(lambda: frozen_features(trunk, images.hashed()))
    yield f"Limits, in pictures a second: the bare network {network:,.0f}, bare decoding {decoding:,.0f}"
    for name, rate in rates.items():
        yield f"{name}: {rate:,.0f} a second, {rate / min(network, decoding):.0%} of the slower limit"


def training(data: Path, count: int) -> Iterator[str]:
    """ResNet-18 with the default augmentations. Both sides take the same steps and the same validation pass."""
    job = plain_plan("baseline", data, (SIDE, SIDE) if IS_GPU else (96, 144)).job()
    rows = np.resize(np.arange(len(job.train)), count)
    settings = job.settings.model_copy(update={"epochs": 2, "batch_size": 128 if IS_GPU else 32})
    job = replace(job, train=job.train[rows], train_labels=job.train_labels[rows], settings=settings)
    with empty_cache() as folder:
        ours = train_network(job, None, folder / "checkpoint.safetensors")[1].history[-1]["seconds"]
    network = on_device(Blueprint(job.model, job.classes).classifier())
    optimizer, size = build_optimizer(network, settings), settings.batch_size
    ready = torch.rand(size, *job.model.image_size, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels, mixed = torch.zeros(size, dtype=torch.long, device=DEVICE), partial(torch.autocast, "cuda", torch.bfloat16)

    def epoch(count: int) -> None:
        for start in range(0, count, size):
            with mixed(IS_GPU):
                logits = network.train()(ready[: count - start]).logits
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[: len(logits)]).backward()
            optimizer.step()
        with torch.no_grad(), mixed(IS_GPU):
            for start in range(0, len(job.val), size):
                network.eval()(ready[: len(job.val) - start])

    torch.backends.cudnn.benchmark = True
    finished(partial(epoch, 2 * size + count % size))
    bare = finished(partial(epoch, count))
    yield f"Training: {count / ours:,.0f} pictures a second, {bare / ours:.0%} of a bare loop's {count / bare:,.0f}"


def thorough(data: Path, count: int) -> Iterator[str]:
    """A fifth of the classes is unknown. Plankton has a quarter labelled and half as the pool; chromosomes no pool."""
    for name, labelled in {"plankton-large": 0.25, "chromosomes": 0.75}.items():
        images, rows = pictures_of(str(data), name), []
        for draw in range(DRAWS):
            _, is_new, lots = divided(images, np.random.default_rng(draw))
            train, is_test, started = images[(lots < labelled) & ~is_new], lots >= 0.75, time.perf_counter()
            fitted, took = [fit_pictures(train, fit_options("thorough", ()))], time.perf_counter() - started
            if len(pool := images[(lots >= labelled) & ~is_test]):
                fitted.append(fitted[0].add(unlabelled=fitted[0].encode(pool).features.numpy()))
            test, row = fitted[0].encode(images[is_test]).features.numpy(), {"pictures": len(train), "seconds": took}
            for side, detector in zip(("alone", "pooled"), fitted, strict=False):
                table, new = detector.predict(test), is_new[is_test]
                row |= {
                    f"{side} accepted": (table.verdict == "known")[~new].mean(),
                    f"{side} caught": (table.verdict != "known")[new].mean(),
                    f"{side} AUROC": roc_auc_score(new, table.novelty),
                }
            rows.append(row)
        yield f"thorough on {name}, the mean of {DRAWS} draws: {pd.DataFrame(rows).mean().round(3).to_dict()}"


def main() -> None:
    parts = {part.__name__: part for part in (predict, training, thorough)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pictures", type=int, default=10_000, help="How many to time prediction and training on.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print(environment()["hardware"])
    for name in arguments.only:
        for line in parts[name](arguments.data, arguments.pictures):
            print(line, flush=True)


if __name__ == "__main__":
    main()
