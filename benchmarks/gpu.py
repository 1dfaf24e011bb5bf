"""How fully finegrain uses the device, each figure beside its limit; and what `thorough` then catches.

    python benchmarks/gpu.py DATA

It is meant for a GPU. On a CPU, `--only predict training --pictures 250` runs the parts that are short there.
"""

import argparse
import logging
import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import transformers
from embedded import pictures_of
from PIL import Image
from sample import plain_plan
from thorough import LABELLED, catches
from timing import empty_cache, seconds
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms.v2.functional import resize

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

DEVICE, SIDE, DRAWS, TIMED = distributed.device(), 224, 3, 2500
IS_GPU = DEVICE.type == "cuda"


def finished(work: Callable[[], object]) -> float:
    """Seconds until the device has done the work too."""
    return seconds(lambda: (work(), IS_GPU and torch.cuda.synchronize()))


def decode(file: Path) -> None:
    (picture := Image.open(file)).draft("RGB", (SIDE, SIDE))
    picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def different_copies(source: Path, count: int, folder: Path) -> list[Path]:
    """So many JPEGs that no cache takes for the same. A decoder ignores what follows the picture."""
    files = [folder / f"{number}.jpg" for number in range(count)]
    for file, original in zip(files, cycle(find_pictures(source)), strict=False):
        file.write_bytes(original.read_bytes() + file.stem.encode())
    return files


def network_rate(count: int) -> float:
    kind, size = (torch.bfloat16, 256) if IS_GPU else (torch.float32, 8)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE, kind).eval()
    ready, steps = torch.randn(size, 3, SIDE, SIDE).to(DEVICE, kind), max(1, count // size // 4)
    with torch.no_grad():
        finished(partial(model, ready))
        return steps * size / finished(lambda: [model(ready) for _ in range(steps)])


def decode_on_device(files: list[Path]) -> None:
    for start in range(0, len(files), 128):
        contents = [read_file(str(file)) for file in files[start : start + 128]]
        torch.stack([resize(picture, [SIDE, SIDE]) for picture in decode_jpeg(contents, "RGB", DEVICE)])


def rates_on(files: list[Path], detector: Detector, network: float) -> Iterator[str]:
    with multiprocessing.get_context("fork").Pool(usable_cores()) as cores:
        decoding = len(files) / seconds(partial(cores.map, decode, files))
    yield f"  Limits, in pictures a second: the bare network {network:,.0f}, bare decoding {decoding:,.0f}"
    trunk = detector.encoder.network.frozen_trunk()
    works = {
        "predict": partial(detector.predict, files),
        "embedding for quick": lambda: frozen_features(trunk, detector.read(files).hashed()),
    }
    for name, work in works.items():
        rate = len(files) / finished(work)
        yield f"  {name}: {rate:,.0f} a second, {rate / min(network, decoding):.0%} of the slower limit"
    finished(partial(decode_on_device, some := files[:1024]))
    rate = len(some) / finished(partial(decode_on_device, some))
    yield f"  torchvision's decoder on the device: {rate:,.0f} a second"


def predict(data: Path, count: int) -> Iterator[str]:
    """The network limits small pictures, and on a GPU the decoding limits photographs."""
    labelled = pictures_of(str(data), "plankton")
    detector, network = fit_pictures(labelled[: min(480, count)], fit_options("quick", ())), network_rate(count)
    for name, some in {"plankton/images": count, "fgvc-aircraft-2013b": count // 5}.items():
        with empty_cache() as folder:
            yield f"{some:,} JPEGs from {name}"
            yield from rates_on(different_copies(data / name, some, folder), detector, network)
    if IS_GPU:
        with empty_cache() as folder:
            on_cpu, files = Detector.load(detector.save(folder / "made"), device="cpu"), labelled[::10]
            same = (on_cpu.predict(files).verdict == detector.predict(files).verdict).mean()
        yield f"The CPU gives the same verdict for {same:.1%} of {len(files)} pictures"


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
    plankton = pictures_of(str(data), "plankton-large")
    some = plankton[np.sort(np.random.default_rng(0).permutation(len(plankton))[:TIMED])]
    files = [some.sources[""].locate(path) for path in some.table.path]
    with empty_cache():
        took = seconds(lambda: Detector.fit(files, some.table.lineage, effort="thorough"))
    yield f"thorough on {TIMED:,} pictures, from an empty cache: {took:.0f} s"
    for name in LABELLED:
        yield from catches(str(data), name, range(DRAWS))


def main() -> None:
    parts = {part.__name__: part for part in (predict, training, thorough)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pictures", type=int, default=30_000, help="How many to time prediction and training on.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print(environment()["hardware"])
    for name in arguments.only:
        for line in parts[name](arguments.data, arguments.pictures):
            print(line, flush=True)


if __name__ == "__main__":
    main()
