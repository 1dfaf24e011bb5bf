"""`bases/fast` beside the bare engines, and a call on one picture beside its parts. It needs `pip install openvino`."""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import openvino
import torch
import transformers
from PIL import Image
from timing import empty_cache, median_times, processor

import finegrain
from finegrain.data.finding import find_pictures
from finegrain.data.loader import as_input
from finegrain.models.backbones.engines import fixed_copy
from finegrain.models.backbones.huggingface import Transformer
from finegrain.models.graphs import onnx_model, onnx_session

PICTURES, ROUNDS = 16, 6
HIERARCHY = """source: {kind: table, root: stanford-cars, file: labels.csv}
levels: [make, model]
train_per_class: 3
images_per_set: 8
"""


def detector_of(base: str, inference: str, folder: Path, data: Path) -> Path:
    """Of all 66 models of the cars. Few pictures of each make it no faster."""
    (folder / "cars.yaml").write_text(HIERARCHY)
    changes = {"hierarchy": str(folder / "cars.yaml"), "model.inference": inference}
    run = finegrain.train(f"bases/{base}", folder / f"{base}-{inference}", data=data, set=changes)
    return finegrain.export(run, folder / f"detector-{base}-{inference}")


def bare_engines(ready: torch.Tensor) -> dict[str, Callable[[], object]]:
    """On ready tensors, with no score. transformers runs at two batch sizes, and its faster one counts."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    (fixed := fixed_copy(Transformer(model, {"model_type": "dinov2"})))(ready[:1])
    graph = onnx_model(fixed, ready[:1], "images", ["features"], None).SerializeToString()
    session, core, each = onnx_session(graph), openvino.Core(), ready.numpy()[:, None]
    engines = {
        f"transformers, fp32, batch {size}": lambda size=size: list(map(model, ready.split(size))) for size in (1, 8)
    }
    engines["onnxruntime, fp32"] = lambda: [session.run(None, {"images": image}) for image in each]
    for kind in ("f32", "bf16"):
        options = {"INFERENCE_PRECISION_HINT": kind, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        compiled = core.compile_model(core.read_model(graph), "CPU", options)
        engines[f"OpenVINO, {kind}"] = lambda compiled=compiled: list(map(compiled, each))
    return engines


def one_picture(folder: Path, files: list[Path]) -> str:
    detector = finegrain.Detector.load(folder)
    trunk, each = detector.encoder.network.frozen_trunk(), list(map(detector.read, files))
    rivals = {
        "call": lambda: list(map(detector.predict, files)),
        "parts": lambda: [
            trunk.frozen_part(as_input(np.stack(list(detector.encoder.decoded(one))), trunk.device)) for one in each
        ],
    }
    call, parts = median_times(rivals, ROUNDS).values()
    return f"{1e3 * call / len(files):.0f} ms, {call / parts:.2f}× its decoding and forward pass"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the samples")
    data = parser.parse_args().data
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    files = find_pictures(data / "CUB_200_2011/images")[::100][:PICTURES]
    decoded = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    with empty_cache() as scratch:
        kinds = [("fast", "int8"), ("fast", "auto"), ("fast", "fp32"), ("best", "auto")]
        folders = {f"bases/{base}, {kind}": detector_of(base, kind, scratch, data) for base, kind in kinds}
        rivals = {name: partial(finegrain.Detector.load(own).predict, decoded) for name, own in folders.items()}
        with torch.no_grad():
            times = median_times(bare_engines(torch.randn(PICTURES, 3, 224, 224)) | rivals, ROUNDS)
            bare = min(time for name, time in times.items() if name.startswith("transformers"))
            print(processor(), "\n\n| Engine | Per picture | Beside transformers |\n|---|---|---|")
            for name, time in times.items():
                print(f"| {name} | {1e3 * time / PICTURES:.1f} ms | {bare / time:.2f}× as fast |")
            for name in ("bases/fast, int8", "bases/best, auto"):
                print(f"One picture, {name}: {one_picture(folders[name], files[:8])}")
