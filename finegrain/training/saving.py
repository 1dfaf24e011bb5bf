"""A trained network on disk, with the architecture that it ended with."""

from collections.abc import Sequence
from pathlib import Path

from finegrain.files.errors import InputError
from finegrain.methods.base import Method
from finegrain.models.blueprint import Blueprint
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings
from finegrain.models.weights import load_tensors, save_tensors
from finegrain.sources.base import Lineage
from finegrain.training.devices import on_device, seeded

WEIGHTS = "model.safetensors"


def save_network(folder: Path, network: Network) -> None:
    save_tensors(folder / WEIGHTS, network.state_dict(), network.architecture())


def load_network(
    folder: Path, model: ModelSettings, method: Method, classes: Sequence[Lineage], is_multi_label: bool = False
) -> Network:
    tensors, architecture = load_tensors(folder / WEIGHTS)
    try:
        with seeded(0):
            network = method.network(Blueprint(model, classes, architecture, is_multi_label=is_multi_label))
        network.load_state_dict(tensors)
    except (RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / WEIGHTS}: these weights do not fit the settings beside them. Restore both."
        ) from error
    return on_device(network).eval()
