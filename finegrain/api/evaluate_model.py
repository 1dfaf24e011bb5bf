"""`evaluate_model`: a user's own module, as a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from finegrain._util.config import validate
from finegrain._util.errors import Faults, InputError, listed
from finegrain._util.hashing import digest
from finegrain._util.locks import locked, using_cache
from finegrain._util.outputs import check_output
from finegrain._util.paths import PathLike
from finegrain._util.tensors import tensors_digest
from finegrain._util.yaml import Document, Place
from finegrain.api.evaluate import Scores, chosen_scores
from finegrain.api.split import load_split
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import path_of
from finegrain.methods.base import Method
from finegrain.models.settings import ModelSettings
from finegrain.study.evaluate.diagnostics import misordered_classes
from finegrain.study.evaluate.evaluate import evaluate_run, open_scorer
from finegrain.study.evaluate.request import Request, with_added
from finegrain.study.evaluate.scorer import Model, tensors_in
from finegrain.study.evaluate.wrapped import Features, Wrapped
from finegrain.study.results.run import Run
from finegrain.study.splits.manifest import Split

_SIZES = {"image_size", "resize"}


@using_cache()
def evaluate_model(
    model: nn.Module,
    split: PathLike | Split,
    out: PathLike,
    *,
    image_size: int | Sequence[int] = 224,
    resize: int | Sequence[int] | None = None,
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    std: Sequence[float] = IMAGENET_DEFAULT_STD,
    classes: Sequence[str | int] | None = None,
    scores: Scores = Method.default_scores,
    name: str | None = None,
    data: PathLike | None = None,
    features: Features = None,
) -> Run:
    """Evaluate a classifier that was trained elsewhere, on the split's `train` set alone, into a run.

    `model` maps normalised images to logits, in the order of `classes`: by default that of the split's.
    `features` is the name of the module that gives them, or a function of the model's input. By default they are the
    input of its last layer.
    """
    split, folder, faults = load_split(split, data=data), Path(out), Faults()
    given = Document({"image_size": image_size, "resize": resize}, {(): Place("evaluate_model")})
    settings = validate(ModelSettings, given, faults)
    if split.hierarchy.source.has_vectors:
        faults.add("split: it holds embeddings, and a model needs pictures. Use `finegrain run`, or `metrics`.")
    faults.raise_any()
    modes = [(module, module.training) for module in model.modules()]
    try:
        network = Wrapped(model, mean, std, _class_order(split, classes), settings.image_size, features)
        network.is_multi_label = split.is_multi_label
        state, sizes = _weights(network), settings.model_dump(mode="json", include=_SIZES)
        key = digest(tensors_digest(state), str(model), network.order, sizes, split.fingerprint)
        with torch.no_grad():  # What `forward` and `features` do shows in no weight.
            behaviour = tensors_digest(network(settings.blank(2).to(network.device)))
        with locked(folder):
            check_output(folder, "run", key)
            loaded, label = Model(lambda: network, settings), name or folder.resolve().name
            run = Run(folder, {"key": key, "weights": digest(key, behaviour), "fingerprint": split.fingerprint})
            run.split = split
            scorer, is_new = open_scorer(run, Request({}), loaded)
            chosen = chosen_scores(scores, scorer.capabilities, split, [])
            about = {"family": label, "name": label, "method": type(model).__name__}
            run = Run.start(folder, split, dict(run.info) | about)
            evaluate_run(
                run,
                Request(with_added(run, chosen), warnings=misordered_classes(scorer, network.order)),
                loaded,
                (scorer, is_new),
            )
    finally:
        for module, was_training in modes:
            module.training = was_training
    return run


def _class_order(split: Split, classes: Sequence[str | int] | None) -> list[int]:
    """For each class of the split, its position among the model's outputs."""
    if classes is None:
        return list(range(len(split.classes)))
    tree = Tree(split.classes, split.hierarchy.levels)
    given = [tree.find(_spelt(name, split), "classes", len(tree.levels))[0] for name in classes]
    if sorted(given) != split.classes:
        lacking = listed(path_of(lineage) for lineage in split.classes if given.count(lineage) != 1)
        raise InputError(f"classes: name each known class of the split once. Check {lacking}.")
    return [given.index(lineage) for lineage in split.classes]


def _spelt(name: Any, split: Split) -> str | list[str]:
    """The number 7 stands for a class that is named 7 or 007."""
    if isinstance(name, list | tuple):
        return list(map(str, name))
    text = str(name.item() if hasattr(name, "item") else name)
    padded = (lineage[-1] for lineage in split.classes if lineage[-1].isdecimal() and str(int(lineage[-1])) == text)
    return text if isinstance(name, str) else next(padded, text)


def _weights(network: Wrapped) -> dict[str, Tensor]:
    """A quantised layer keeps its own in a tuple."""
    state = {name: tensors_in(value) for name, value in network.state_dict().items()}
    return {name + "'" * number: tensor for name, tensors in state.items() for number, tensor in enumerate(tensors)}
