"""A score from the names of classes that have no photographs. It is another protocol: the unknown is named."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import torch
from pydantic import field_validator
from torch import Tensor

from finegrain._util.errors import InputError, listed
from finegrain._util.hashing import file_digest
from finegrain._util.progress import log
from finegrain._util.tables import column_key
from finegrain.data.catalogue import CatalogueEntry, entry_of, name_key, read_catalogue, spoken
from finegrain.data.lineage import Lineage
from finegrain.models.outputs import Outputs
from finegrain.scores.base import ModelCapabilities, Score, State, unit_length
from finegrain.scores.fit_data import FitData


class ClassNames(Score):
    """The log-odds that an image shows one of the catalogue's untrained names, by the backbone's text tower."""

    name: str = "class_names"
    catalogue: str | None = None
    prompt: str = "a photo of a {}"

    reads = ("features", "text")

    @field_validator("prompt")
    @classmethod
    def _has_a_gap(cls, prompt: str) -> str:
        if not re.search(r"\{[^{}]*\}", prompt):
            raise ValueError("put {} where the name goes, as in 'a photo of a {}'.")
        return prompt

    def linked(self, others: Mapping[str, Score]) -> Score:
        return others.get(self.name, self) if self.catalogue is None else self

    def located(self, find: Callable[[str], str]) -> Score:
        return self.model_copy(update={"catalogue": find(self.catalogue)}) if self.catalogue else self

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        if not self.catalogue:
            return "it needs a `catalogue` of the classes that exist, as in {name: class_names, catalogue: all.csv}"
        if reason := super().refusal(capabilities):
            return reason
        try:
            self.roll(capabilities.classes, capabilities.levels)
        except InputError as error:
            return str(error).rstrip(".")
        return None

    def revision(self) -> str | None:
        return file_digest(Path(self.catalogue)) if self.catalogue and Path(self.catalogue).is_file() else None

    def roll(self, classes: Sequence[Lineage], levels: Sequence[str]) -> list[tuple[str, str, int]]:
        """Each name with its prompt and its class, or -1. A known class that the catalogue lacks is added."""
        assert self.catalogue
        entries = {name_key(entry.name): entry for entry in read_catalogue(self.catalogue, levels)}
        owners = dict.fromkeys(entries, -1)
        for label, lineage in enumerate(classes):
            trained = entry_of(lineage[-1], dict(zip(levels, lineage, strict=False)))
            spellings = [trained.name, *(f"{above} {spoken(lineage[-1])}" for above in lineage[:-1]), lineage[-1]]
            key = next((key for key in map(name_key, spellings) if owners.get(key) == -1), f"{label} {trained.name}")
            entries.setdefault(key, trained)
            owners[key] = label
        if -1 not in owners.values():
            raise InputError(f"{self.catalogue} lists only known classes. Add those that have no photographs.")
        if added := [entry.name for key, entry in entries.items() if " " in key]:
            _warn_once(
                f"{self.catalogue} lacks the known {listed(added, 4)}. If it spells them otherwise, correct that."
            )
        return [(entry.name, self._filled(entry), owners[key]) for key, entry in entries.items()]

    def _filled(self, entry: CatalogueEntry) -> str:
        def value(gap: re.Match[str]) -> str:
            if gap[1] and column_key(gap[1]) not in entry.levels:
                raise InputError(f"{self.catalogue} gives no '{gap[1]}' for the prompt of '{entry.name}'.")
            return entry.levels[column_key(gap[1])] if gap[1] else entry.name

        return re.sub(r"\{([^{}]*)\}", value, self.prompt)

    def fit(self, known: FitData) -> State:
        tower = known.text_tower() if known.text_tower else None
        assert tower
        names, prompts, owners = zip(*self.roll(known.classes, known.levels), strict=True)
        texts, weight, bias = tower.embed(prompts)
        return {
            "texts": texts,
            "weight": weight,
            "bias": bias,
            "place": torch.arange(tower.place.start, tower.place.stop),
            "is_trained": torch.isin(torch.tensor(owners), known.train_labels.unique()),
            "names": torch.frombuffer(bytearray(json.dumps(names).encode()), dtype=torch.uint8),
        }

    def _sides(self, outputs: Outputs, state: State) -> tuple[Tensor, Tensor]:
        """The logits of the untrained names and of the trained ones."""
        logits = unit_length(outputs.features[:, state["place"]] @ state["weight"] + state["bias"]) @ state["texts"].T
        return logits.masked_fill(state["is_trained"], -math.inf), logits.masked_fill(~state["is_trained"], -math.inf)

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        untrained, trained = self._sides(outputs, state)
        return untrained.logsumexp(dim=1) - trained.logsumexp(dim=1)

    def suggestions(self, outputs: Outputs, state: State) -> list[str]:
        """The likeliest untrained name of each image."""
        names = json.loads(state["names"].numpy().tobytes())
        return [names[best] for best in self._sides(outputs, state)[0].argmax(dim=1).tolist()]


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def catalogue_score(scores: Iterable[Score]) -> ClassNames | None:
    """The first among these and their parts."""
    return next((part for score in scores for part in score.parts() if isinstance(part, ClassNames)), None)
