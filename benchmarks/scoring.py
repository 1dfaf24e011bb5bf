"""Every logit and feature score of a pretrained ResNet-18 at 96x144, on all sets."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from pytorch_ood import detector as peers
from pytorch_ood.benchmark import Benchmark
from sample import Jpegs, best_settings, files_of, plans_of
from timing import Result, empty_cache, seconds
from torch.utils.data import DataLoader

from finegrain._util.devices import batch_size_for, on_device
from finegrain.data.store import stored_images
from finegrain.models.build import Blueprint
from finegrain.scores import SCORES
from finegrain.study.evaluate.outputs import SavedOutputs, predictions
from finegrain.study.evaluate.scorer import Scorer
from finegrain.study.images import images_of
from finegrain.study.plan.plan import Plan
from finegrain.study.results.comparisons import Comparisons


def scoring(data: Path) -> Iterator[Result]:
    plan = plans_of("baseline", data, {})[0]
    split, model, columns = plan.split, plan.recipe.model, {}
    network = on_device(Blueprint(model, split.classes).classifier()).eval()
    evaluated, scorers = split.manifest.set != "train", []

    def all_scores() -> None:
        scorers.append(scorer := Scorer(split, SavedOutputs.compute(network, split, model), plan.roles[0], None))
        for score in map(SCORES.parse, SCORES):
            if not score.refusal(scorer.capabilities):
                columns[score.name] = scorer.column(scorer.fit(score))

    def all_metrics() -> None:
        table, details = predictions(split, split.manifest[evaluated], scorers[0].outputs(evaluated))
        Comparisons(split).table(table.assign(**columns), details)

    @torch.inference_mode()
    def bare_pass(images: int) -> None:
        """On one ready batch, with the layout that finegrain uses."""
        ready = torch.rand(batch_size_for(model.image_size, network.device), *model.image_size, 3).permute(0, 3, 1, 2)
        for start in range(0, images, len(ready)):
            network(ready[: images - start])

    with empty_cache():
        filling = seconds(partial(stored_images, images_of(split.manifest, split.sources), model.stored_size))
        half = partial(bare_pass, len(split.manifest) // 2)
        before, scores, after, metrics = map(seconds, (half, all_scores, half, all_metrics))
    yield Result(f"{len(columns)} scores on all sets, beside one bare forward pass", scores, before + after)
    ours, peer = filling + scores + metrics, _pytorch_ood(plan)
    yield Result("The same from JPEGs to metrics, beside 12 scores by pytorch-ood", ours, peer)


class _Aircraft(Benchmark):
    def __init__(self, plan: Plan, decoder: Any) -> None:
        self.plan, self.decoder = plan, decoder
        self.ood_names = [*plan.split.sets("holdout"), *plan.split.sets("true_ood")]

    def images(self, *sets: str) -> Jpegs:
        files = files_of(self.plan, self.plan.split.manifest.set.isin(sets))
        return Jpegs(files, self.plan.recipe.model.image_size, False, self.decoder)

    def train_set(self) -> Jpegs:
        return self.images("train")

    def test_sets(self, known: bool = True, unknown: bool = True) -> list[Any]:
        return [self.images("test", name) for name in self.ood_names]


@torch.no_grad()
def _pytorch_ood(plan: Plan) -> float:
    """The detectors that its cache serves, all fitted from one pass. ReAct, ASH and SCALE would each add passes."""
    model = timm.create_model("resnet18", pretrained=True, num_classes=len(plan.split.classes))
    model, head = model.to(memory_format=torch.channels_last).eval(), model.fc

    def encoder(images: torch.Tensor) -> torch.Tensor:
        return model.forward_head(model.forward_features(images), pre_logits=True)

    def encoded(batches: Iterable[Any]) -> tuple[torch.Tensor, torch.Tensor]:
        features, labels = zip(*((encoder(images), labels) for images, labels in batches), strict=True)
        return torch.cat(features), torch.cat(labels)

    files = files_of(plan, plan.split.manifest.set == "train")
    decoder, workers = best_settings(files, plan.recipe.model.image_size, encoded)
    benchmark, options = _Aircraft(plan, decoder), {"batch_size": 32, "num_workers": workers}
    on_logits = [peers.MaxSoftmax, peers.MaxLogit, peers.EnergyBased, peers.Entropy, peers.GEN]
    scaled = peers.TemperatureScaling(model)
    on_features = [
        *(kind(encoder) for kind in (peers.Mahalanobis, peers.RMD, peers.KNN)),
        *(kind(encoder, head) for kind in (peers.NNGuide, peers.fDBD)),
        peers.ViM(encoder, 256, head.weight, head.bias),
    ]

    def evaluate() -> None:
        train, val = (encoded(DataLoader(benchmark.images(name), **options)) for name in ("train", "val"))
        logits = head(val[0])
        with torch.enable_grad():
            scaled.fit_logits(logits, val[1])
        for detector in on_features:
            detector.fit_features(*train)
        benchmark.evaluate([*(kind(model) for kind in on_logits), scaled, *on_features], options, cache=True)

    return seconds(evaluate)
