"""The aircraft sample, as finegrain plans it and as torchvision loads it."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from timing import seconds
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets.folder import pil_loader
from torchvision.io import decode_image
from torchvision.transforms import v2

from finegrain._util.errors import Faults
from finegrain._util.parallel import usable_cores
from finegrain.data.augment import default_steps
from finegrain.study.plan.plan import Plan
from finegrain.study.plan.planner import plan_runs

DECODERS: list[Callable[[str], Any]] = [pil_loader, partial(decode_image, mode="RGB")]
Loader = Callable[..., DataLoader[Any]]


def plans_of(recipe: str, data: Path, changes: dict[str, Any]) -> list[Plan]:
    faults = Faults()
    plans = plan_runs([f"aircraft-sample/{recipe}"], data, changes, False, faults)
    faults.raise_any()
    return plans


def plain_plan(recipe: str, data: Path, size: tuple[int, int] = (96, 144)) -> Plan:
    """From scratch, with the default flips and shifts."""
    changes = {"init": None, "model.pretrained": False, "model.image_size": size}
    return plans_of(recipe, data, changes | {"train.augment": default_steps(size, size)})[0]


def files_of(plan: Plan, rows: pd.Series) -> list[tuple[str, int]]:
    """Each image's path and label, which is -1 unless it is known."""
    manifest = plan.split.manifest.assign(label=plan.split.labels())[rows]
    return [(plan.split.sources[row.origin].locate(row.path), row.label) for row in manifest.itertuples()]


class Jpegs(Dataset[tuple[torch.Tensor, int]]):
    """What torchvision's FGVCAircraft does, on the files of a split."""

    def __init__(
        self, files: list[tuple[str, int]], size: tuple[int, int], augment: bool, decoder: Any, normalises: bool = True
    ) -> None:
        margin = [size[1] // 12, size[0] // 12]
        steps = [v2.RandomHorizontalFlip(), v2.RandomCrop(size, margin, padding_mode="reflect")] if augment else []
        last = [v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])] if normalises else []
        self.transform = v2.Compose([v2.Resize(size), *steps, v2.ToImage(), v2.ToDtype(torch.float32, True), *last])
        self.files, self.decoder = files, decoder

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.files[index]
        return self.transform(self.decoder(path)), label


def best_settings(
    files: list[tuple[str, int]], size: tuple[int, int], consume: Callable[[Iterable[Any]], object]
) -> tuple[Any, int]:
    """The decoder and the number of workers with which `consume` gets through some batches soonest."""

    def trial(settings: tuple[Any, int]) -> float:
        loader = DataLoader(Jpegs(files, size, True, settings[0]), 32, num_workers=settings[1])
        return seconds(lambda: consume(islice(loader, 4)))

    trial((DECODERS[0], 0))
    return min(product(DECODERS, {0, usable_cores()}), key=trial)
