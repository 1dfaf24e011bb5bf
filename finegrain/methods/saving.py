"""A trained network on disk, with the architecture that it ended with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from finegrain._util.devices import on_device, seeded
from finegrain._util.errors import InputError
from finegrain._util.hashing import digest
from finegrain._util.outputs import WEIGHTS
from finegrain._util.tensors import load_tensors, prefixed, save_tensors, tensors_digest, under
from finegrain.data.lineage import Lineage
from finegrain.methods.base import Method
from finegrain.models.backbones import huggingface
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.build import Blueprint
from finegrain.models.network import Network
from finegrain.models.settings import ModelSettings


def save_network(
    folder: Path, network: Network, training: dict[str, Any] | None = None, without_published: bool = False
) -> None:
    """`training` says how the weights came about, so that the rest of a run can be made again from them.

    `without_published` leaves out a frozen backbone, which must then be as its name gives it.
    """
    tensors, published = dict(network.state_dict()), _frozen_members(network) if without_published else {}
    for prefix in published:
        tensors = _with_part(tensors, prefix, {})
    for prefix, transformer in [] if published else _transformers(network):
        tensors = _with_part(tensors, prefix, transformer.to_checkpoint())
    checksums = {prefix: _checksum(member) for prefix, member in published.items()}
    save_tensors(folder / WEIGHTS, tensors, network.architecture() | {"training": training, "published": checksums})


def load_network(
    folder: Path, model: ModelSettings, method: Method, classes: Sequence[Lineage], is_multi_label: bool = False
) -> Network:
    tensors, architecture = load_tensors(folder / WEIGHTS)
    published = (architecture or {}).get("published", {})
    try:
        with seeded(0):
            network = method.network(Blueprint(model, classes, architecture, is_multi_label=is_multi_label))
            for prefix, transformer in [] if published else _transformers(network):
                tensors = _with_part(tensors, prefix, transformer.from_checkpoint(under(prefix, tensors)))
            for prefix, checksum in published.items():
                tensors |= prefixed(prefix, _published_weights(_frozen_members(network)[prefix], checksum, folder))
        network.load_state_dict(tensors)
    except (RuntimeError, KeyError, TypeError, AttributeError, InputError) as error:
        stored = (architecture or {}).get("backbone", {})
        written = max(member.get("transformers_version") or "" for member in stored.get("members", [stored]))
        if written and written != (installed := huggingface.library().__version__):
            raise InputError(
                f"{folder / WEIGHTS}: transformers {written} wrote these weights, and {installed} cannot "
                f"read them. Run: pip install transformers=={written}"
            ) from error
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{folder / WEIGHTS}: these weights do not fit the settings beside them. Restore both."
        ) from error
    return on_device(network).eval()


def _frozen_members(network: Network) -> dict[str, Backbone]:
    """By the prefix of their weights."""
    members = trunk.members if (trunk := network.frozen_trunk()) else []
    return {
        name: module for name, module in network.named_modules() if isinstance(module, Backbone) and module in members
    }


def _checksum(backbone: Backbone) -> str:
    """Of the values alone, as a library may rename them."""
    return digest(sorted(tensors_digest({"": parameter}) for parameter in backbone.parameters()))


def _published_weights(member: Backbone, checksum: str, folder: Path) -> dict[str, Tensor]:
    published = build_backbone(member.settings).members[0]
    if _checksum(published) != checksum:
        raise InputError(
            f"{folder}: the weights of '{member.settings.backbone}' are no longer those that this run was made with. "
            "Restore them, or train again into another folder."
        )
    return dict(published.state_dict())


def _transformers(network: Network) -> list[tuple[str, huggingface.Transformer]]:
    """Each with the prefix of its weights. One that has grown branches is no longer a model of that library."""
    found = [(f"{name}.model", m) for name, m in network.named_modules() if isinstance(m, huggingface.Transformer)]
    return [] if getattr(network, "stages", None) else found


def _with_part(tensors: dict[str, Tensor], prefix: str, part: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: t for name, t in tensors.items() if not name.startswith(f"{prefix}.")} | prefixed(prefix, part)
