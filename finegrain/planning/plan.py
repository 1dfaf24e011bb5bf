"""One run, decided in full before any training."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from finegrain.evaluation.verdicts import calibration_share, validation_roles
from finegrain.planning.keys import released_settings_key, settings_key
from finegrain.planning.recipe import Recipe
from finegrain.runtime.hashing import digest
from finegrain.splits.manifest import Split
from finegrain.splits.outliers import Pool
from finegrain.training.data import TrainingJob

_LONGEST_NAME = 100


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

    @cached_property
    def roles(self) -> tuple[pd.Series, pd.Series]:
        """The validation rows that choose, and those that calibrate the detector."""
        return validation_roles(self.split, calibration_share(self.split, self.recipe.detector, self.chooses_on_val))

    def job(self) -> TrainingJob:
        recipe = self.recipe
        outliers = (self.pool.images, self.pool.source) if self.pool else None
        return TrainingJob(self.split, self.roles[0], outliers, recipe.model, recipe.method, recipe.train, recipe.seed)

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

    @cached_property
    def _released_settings_key(self) -> str:
        return released_settings_key(
            self.recipe, self.chooses_on_val, self.init._released_settings_key if self.init else None
        )

    @property
    def released_family(self) -> str:
        init = self.init and self.init.released_family
        return digest(self._released_settings_key, self.pool and self.pool.content, init)

    def released_key(self, fingerprint: str) -> str:
        """The key of run format 1, on a split with this fingerprint."""
        pool, init = self.pool and self.pool.fingerprint, self.init and self.init.released_key(fingerprint)
        return digest(self._released_settings_key, self.recipe.seed, fingerprint, self._selection, pool, init)

    def resolved(self) -> dict[str, Any]:
        """The recipe as a run stores it, which trains the same run again."""
        data = self.recipe.dump("extends", "compare", "grid", "seeds", "draws", "init", "hierarchy")
        init = self.init and {
            k: v
            for k, v in self.init.resolved().items()
            if k in ("name", "model", "method", "outliers", "train", "init")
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
