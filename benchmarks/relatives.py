"""Ideas for catching the closest relatives, each beside `bases/best` on the same draws of the three samples.

Each changes only the score or DINOv2's half of the features, and is held against the same arithmetic without it. The
tuning hold-outs decide, and a gain counts from 0.01.
"""

import argparse
import copy
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import finegrain
from finegrain._util.paths import shipped
from finegrain._util.yaml import read_document, write_document
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.features import cached_features, pixel_inputs
from finegrain.models.moments import Moments
from finegrain.models.outputs import Outputs
from finegrain.models.settings import ModelSettings
from finegrain.scores import SCORES
from finegrain.scores.fit_data import FitData
from finegrain.scores.gaussian import SHRINKAGE, projected, squared_distances, whitening
from finegrain.study.splits.manifest import Split

# The aircraft sample has one pair of sibling variants, which the test takes. So families tune there.
SAMPLES = {
    "aircraft": ("aircraft-sample-whole", {"family": {"sample": 1}}),
    "birds": ("birds-sample", {"species": {"sample": 4}}),
    "cars": ("cars-sample", {"model": {"sample": 5}}),
}
SIGLIP, DINO = "hf:google/siglip-base-patch16-224", "hf:facebook/dinov2-small"
DRAWS, TUNED_DRAWS, EPOCHS = 10, 2, 2
CPU = torch.device("cpu")


def splits_of(sample: str, data: Path, draws: int, **source: str) -> list[Split]:
    name, tuning = SAMPLES[sample]
    keys = read_document(shipped("hierarchies")[name]).data
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "hierarchy.yaml")
        write_document(file, keys | {"tuning": tuning, "true_ood": {}, "source": keys["source"] | source})
        return [finegrain.split(file, Path(folder, str(draw)), data=data, draw=draw) for draw in range(draws)]


def backbone(name: str, inference: str, side: int = 224) -> Backbone:
    keys = {"backbone": name, "image_size": side, "freeze": "all", "inference": inference, "draft": False}
    return build_backbone(ModelSettings.model_validate(keys)).to(memory_format=torch.channels_last).eval()


def features_of(trunk: Backbone, images: pd.DataFrame, split: Split) -> Tensor:
    return torch.cat(list(cached_features(trunk, images, split.sources).batches(CPU)))


@torch.no_grad()
def over_pixels(trunk: Backbone, images: pd.DataFrame, split: Split, work: Callable[[Tensor], Any]) -> list[Any]:
    return list(map(work, pixel_inputs(images, split.sources, trunk.settings).batches(CPU)))


def inner_tokens(trunk: Backbone, batch: Tensor) -> tuple[Tensor, ...]:
    """The input of the last two blocks, and the three read-outs."""
    found = trunk.net.outputs(trunk.normalise(batch), output_hidden_states=True)
    blocks = torch.cat([trunk.root.layernorm(tokens[:, 0]) for tokens in found.hidden_states[-4:-1]], dim=1)
    patches = found.last_hidden_state[:, 1:].mean(dim=1)
    return found.hidden_states[-3].bfloat16(), found.pooler_output.clone(), patches, blocks


class LastBlocks(nn.Module):
    def __init__(self, dino: Any) -> None:
        super().__init__()
        self.first, self.last, self.norm = copy.deepcopy([*dino.encoder.layer[-2:], dino.layernorm])
        self.requires_grad_(True)

    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, tokens: Tensor) -> Tensor:
        tokens, last = self.first(tokens.float()), self.last
        attended = last.attention(last.norm1(tokens))
        own = tokens[:, 0] + last.layer_scale1((attended[0] if isinstance(attended, tuple) else attended)[:, 0])
        return self.norm(own + last.layer_scale2(last.mlp(last.norm2(own)))).float()


def tuned(trunk: Backbone, tokens: Tensor, frozen: Tensor, train: Tensor, labels: Tensor) -> Tensor:
    """The features after the last two blocks have learnt the known classes, from a head that fits already."""
    torch.manual_seed(0)
    blocks, head = LastBlocks(trunk.root), nn.Linear(frozen.shape[1], int(labels.max()) + 1)
    warm = torch.optim.AdamW(head.parameters(), 1e-3)
    for _ in range(100):
        warm.zero_grad()
        nn.functional.cross_entropy(head(frozen[train]), labels).backward()
        warm.step()
    optimizer = torch.optim.AdamW([*blocks.parameters(), *head.parameters()], 1e-4, fused=True)
    steps = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(train)).split(16)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-4, len(steps), pct_start=0.1)
    for rows in steps:
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(blocks(tokens[train[rows]])), labels[rows], label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return torch.cat([blocks(part) for part in tokens.split(16)])


def balanced(parts: list[Tensor], train: Tensor) -> Tensor:
    return torch.cat([(p - p[train].mean(dim=0)) / p[train].std(dim=0) / p.shape[1] ** 0.5 for p in parts], 1).double()


def unlabelled_relatives(split: Split, parts: list[Tensor]) -> pd.Series:
    """Every fifth known class loses its labels. The main directions of its training images then widen the span."""
    labels, train = torch.tensor(split.labels()), torch.tensor((split.manifest.set == "train").to_numpy())
    is_unlabelled, found = (labels >= 0) & (labels % 5 == 4), []
    features, labelled = balanced(parts, train), train & ~is_unlabelled
    moments = Moments.of(features[labelled], labels[labelled], len(split.classes))
    whiten = whitening(moments.within, 0, SHRINKAGE)
    points, means = (features - moments.mean) @ whiten, moments.class_means @ whiten
    for extra in (0, 10):
        span = torch.cat([means, torch.linalg.svd(points[train & is_unlabelled], full_matrices=False).Vh[:extra]])
        span = torch.linalg.svd(span, full_matrices=False).Vh[: len(span) - 1].T
        inside = points @ span
        background = (inside @ whitening(inside[labelled].T.cov(), 0, 0)).square().sum(dim=1)
        values = squared_distances(inside, means @ span).amin(dim=1) - background
        found.append(aurocs(split, values.masked_fill(is_unlabelled, torch.nan)))
    return found[1] - found[0]


def novelty(split: Split, parts: list[Tensor], among_siblings: bool = False) -> Tensor:
    train = torch.tensor((split.manifest.set == "train").to_numpy())
    features, labels = balanced(parts, train), torch.tensor(split.labels())[train]
    score = SCORES.parse("relative_discriminant")
    state = score.fit(FitData.of(features[train], labels, split.classes, is_balanced=True))
    values = score.compute(Outputs(features=features), state)
    if not among_siblings:
        return values
    # The same relative distance once more, along only the directions in which siblings differ.
    points, means = projected(features, state), state["means"]
    parents = torch.tensor(pd.factorize(pd.Series([own[:-1] for own in split.classes]))[0])
    centres = torch.stack([means[parents == parent].mean(dim=0) for parent in parents])
    span = torch.linalg.svd(means - centres).Vh[: len(means) - int(parents.max()) - 1].T
    nearest = squared_distances(points, means).argmin(dim=1)
    own, shared = ((points - origin[nearest]) @ span for origin in (means, centres))
    background = whitening(torch.atleast_2d(shared[train].T.cov()), 0, 0)
    return values + own.square().sum(dim=1) - (shared @ background).square().sum(dim=1)


def aurocs(split: Split, values: Tensor) -> pd.Series:
    rows, found = split.manifest.assign(value=values.numpy()).dropna(subset="value"), {}
    sides = {
        "tuning": (rows.set == "val", rows.set == "tuning"),
        "deepest": (rows.set == "test", rows.set == split.sets("holdout")[-1]),
        "pooled": (rows.set == "test", rows.role == "holdout"),
    }
    for side, (known, unknown) in sides.items():
        found[side] = roc_auc_score(unknown[known | unknown], rows.value[known | unknown])
    return pd.Series(found)


def measure(sample: str, data: Path) -> Iterator[dict[str, Any]]:
    splits, exact, quick = splits_of(sample, data, DRAWS), backbone(DINO, "fp32"), backbone(DINO, "int8")
    images, first = pd.concat(split.manifest for split in splits).drop_duplicates("id"), splits[0]
    siglip, coarse = features_of(backbone(SIGLIP, "auto"), images, first), features_of(quick, images, first)
    found = over_pixels(exact, images, first, lambda batch: inner_tokens(exact, batch))
    tokens, plain, patches, blocks = map(torch.cat, zip(*found, strict=True))
    ideas = {
        "all read-outs": (plain, [plain, patches, blocks]),
        "sibling directions": (plain, [plain]),
    }
    if sample != "cars":  # They come cropped.
        boxed = splits_of(sample, data, DRAWS, crop="box")
        boxes = pd.concat(split.manifest for split in boxed).drop_duplicates("id")
        places = torch.tensor(pd.Index(boxes.id).get_indexer(images.id))
        ideas["boxes"] = coarse, [torch.where(places[:, None] < 0, coarse, features_of(quick, boxes, boxed[0])[places])]
    for draw, split in enumerate(splits):
        rows, is_train = torch.tensor(pd.Index(images.id).get_indexer(split.manifest.id)), split.manifest.set == "train"
        own = {}
        if draw < TUNED_DRAWS:
            train, labels = rows[is_train.tolist()], torch.tensor(split.labels())[is_train.tolist()]
            own["last two blocks tuned"] = plain, [tuned(exact, tokens, plain, train, labels)]
        yield {"idea": "(both backbones)", **aurocs(split, novelty(split, [siglip[rows], plain[rows]]))}
        in_fp32, in_int8 = (aurocs(split, novelty(split, [part[rows]])) for part in (plain, coarse))
        yield {"idea": "(DINOv2 alone)", **in_fp32}
        yield {"idea": "that in int8, as in bases/fast", **(in_int8 - in_fp32)}
        yield {"idea": "unlabelled relatives", **unlabelled_relatives(split, [siglip[rows], plain[rows]])}
        for idea, (without, parts) in (ideas | own).items():
            before = novelty(split, [siglip[rows], without[rows]])
            after = novelty(split, [part[rows] for part in (siglip, *parts)], idea == "sibling directions")
            yield {"idea": idea, **(aurocs(split, after) - aurocs(split, before))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the samples")
    parser.add_argument("--only", nargs="+", choices=SAMPLES, default=SAMPLES)
    arguments = parser.parse_args()
    logging.getLogger("finegrain").setLevel(logging.ERROR)
    for name in arguments.only:
        table = pd.DataFrame(measure(name, arguments.data)).groupby("idea", sort=False).agg(["mean", "sem"])
        print(f"{name}: AUROC in brackets, and each idea's gain\n{table.round(3).to_string()}\n", flush=True)
