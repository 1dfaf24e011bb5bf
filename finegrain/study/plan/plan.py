"""A checked recipe on one split, and the keys that say which runs are the same."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from finegrain._util.config import Settings
from finegrain._util.hashing import digest
from finegrain._util.plugins import code_digest, users_classes
from finegrain.models.backbones import huggingface
from finegrain.study.evaluate.verdicts import calibration_share, validation_roles
from finegrain.study.images import images_of, labels_of
from finegrain.study.plan.recipe import Recipe
from finegrain.study.splits.manifest import Split
from finegrain.study.splits.outliers import Pool
from finegrain.training.data import TrainingJob

_LONGEST_NAME = 100
_ROUNDING = ("workers", "compile", "trackers")
"""These change nothing, or only the rounding."""


def settings_key(recipe: Recipe, has_init: bool) -> str:
    """Settings at their defaults stay out, so that a release can add some."""
    model, train, method = recipe.model, recipe.train, recipe.method
    idle = {
        "momentum": train.optimizer != "sgd",
        "milestones": train.schedule != "step",
        "min_lr": train.schedule != "cosine",
        "checkpoint": train.epochs == 1,
        "batch_size": train.fits_at_once,
        "clip_norm": train.fits_at_once,
        "precision": train.precision == "fp32",  # What `auto` comes to depends on the device, and is checked apart.
        "resize": model.stored_size == model.image_size,
        "freeze": model.freeze == "none",
        "pretrained": has_init,
        "inference": model.freeze != "all",
    }
    left_out = [*_ROUNDING, *(name for name, is_idle in idle.items() if is_idle)]
    names = [name.removeprefix("timm/") for name in model.names]
    backbone = " ".join(
        huggingface.files_digest(name[3:], model.pretrained and not has_init) if name.startswith("hf:") else name
        for name in names
    )
    return digest(
        [backbone, model.head.name, _changed(model.head), _changed(model, "backbone", "head", *left_out)],
        [method.name, _changed(method, *method.idle_settings(model)), code_digest(method)],
        _changed(train, *left_out),
        recipe.outliers and recipe.outliers.source.banner,
    )


def _changed(settings: Settings, *left_out: str) -> dict[str, Any]:
    """A user's own class counts in full, as its defaults are theirs to edit."""
    return settings.model_dump(mode="json", exclude=set(left_out), exclude_defaults=not users_classes(settings))


@dataclass
class Plan:
    recipe: Recipe
    """With this run's own seed and draw."""
    split: Split
    pool: Pool | None
    init: "Plan | None"
    point: str = ""
    """Its place in a grid, which ends its name."""

    @property
    def folder_name(self) -> str:
        name = re.sub(r"[^\w.+-]+", "-", self.recipe.name).strip("-.") or "run"
        name = name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{digest(name)[:8]}"
        repeat = (("seed", self.recipe.seed), ("draw", self.recipe.draw))
        return name + "".join(f"-{what}{number}" for what, number in repeat if number)

    @property
    def depth(self) -> int:
        """How many inits must be trained, one after another, before this run."""
        return 1 + self.init.depth if self.init else 0

    @property
    def chooses_on_val(self) -> bool:
        train = self.recipe.train
        training_chooses = (train.checkpoint == "best" and train.epochs > 1) or self.recipe.method.fits_on_val
        return training_chooses or self.recipe.model.head.fits_on_val or bool(self.init and self.init.chooses_on_val)

    @property
    def saw_unlabelled(self) -> bool:
        """Whether it, or its init, was trained on the split's unlabelled pictures."""
        return bool((self.pool and self.recipe.unlabelled) or (self.init and self.init.saw_unlabelled))

    @cached_property
    def roles(self) -> tuple[pd.Series, pd.Series]:
        """The validation rows that choose, and those that calibrate the detector."""
        return validation_roles(self.split, calibration_share(self.split, self.recipe.detector, self.chooses_on_val))

    def job(self) -> TrainingJob:
        recipe = self.recipe
        split, labels = self.split, labels_of(self.split)
        train, val = (
            (images_of(split.manifest[rows], split.sources), labels[rows.tolist()])
            for rows in (split.manifest.set == "train", self.roles[0])
        )
        outliers = images_of(self.pool.images, {"": self.pool.source}) if self.pool else None
        return TrainingJob(
            split.classes, *train, *val, outliers, recipe.model, recipe.method, recipe.train, recipe.seed
        )

    @cached_property
    def family(self) -> str:
        """What the repeats of one recipe over seeds and draws have in common."""
        calibration = self.recipe.detector.calibration if self.chooses_on_val else None
        return digest(self._settings_key, calibration, self.pool and self.pool.content, self.init and self.init.family)

    @cached_property
    def training_key(self) -> str:
        """Two plans with one key train the same weights."""
        pool, init = self.pool and self.pool.fingerprint, self.init and self.init.training_key
        return digest(
            self._settings_key, self.recipe.seed, self.split.training_fingerprint, self._selection, pool, init
        )

    @cached_property
    def _settings_key(self) -> str:
        return settings_key(self.recipe, bool(self.init))

    @property
    def _selection(self) -> list[str] | None:
        return self.split.manifest.id[self.roles[0]].tolist() if self.chooses_on_val else None

    def resolved(self) -> dict[str, Any]:
        """The recipe as a run stores it, which trains the same run again."""
        data = self.recipe.dump("extends", "compare", "grid", "seeds", "draws", "init", "hierarchy")
        init = self.init and {
            k: v
            for k, v in self.init.resolved().items()
            if k in ("name", "model", "method", "outliers", "unlabelled", "train", "init")
        }
        head = {"version": data["version"], "name": data["name"], "hierarchy": "split/hierarchy.yaml"}
        return head | data | {"init": init}

    def warnings(self) -> list[str]:
        pools = [plan.pool for plan in (self.init, self) if plan and plan.pool]
        return [warning for pool in pools for warning in pool.warnings]


def summaries(plans: list[Plan]) -> list[str]:
    """Of each hierarchy's first draw."""
    first = {plan.split.protocol: plan.split for plan in reversed(plans)}
    shown = [plan for plan in plans if plan.split is first[plan.split.protocol]]
    texts = [*(plan.split.summary() for plan in shown), *(plan.pool.summary() for plan in shown if plan.pool)]
    return list(dict.fromkeys(texts))
