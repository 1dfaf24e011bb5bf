"""The sum of several scores."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, SerializeAsAny, field_validator
from torch import Tensor

from finegrain._util.config import as_list
from finegrain._util.hashing import digest
from finegrain._util.plugins import code_digest
from finegrain._util.tensors import prefixed, under
from finegrain.models.outputs import Outputs
from finegrain.scores.base import Fitted, ModelCapabilities, ModelScore, Score, State
from finegrain.scores.fit_data import FitData

_FOLDS, _IMAGES = 5, 5000


def _parsed(value: Any) -> Score:
    from finegrain.scores import SCORES  # It lists this score too.

    return SCORES.parse(value)


class Combined(Score):
    """Each part is first standardised on known images that it was not fitted on."""

    name: str = "combined"
    of: Annotated[list[Annotated[SerializeAsAny[Score], BeforeValidator(_parsed)]], BeforeValidator(as_list)] = []

    @field_validator("of")
    @classmethod
    def _plain_parts(cls, parts: list[Score]) -> list[Score]:
        if odd := next((part for part in parts if part.tune or isinstance(part, ModelScore | Combined)), None):
            raise ValueError(f"'{odd.name}' cannot be a part. Name scores with fixed settings that read saved outputs.")
        return parts

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(need for part in self.of for need in part.reads))

    @property
    def fits_on_val(self) -> bool:  # type: ignore[override]
        """Logits of training images are surer than those of fresh ones, in any fold."""
        return not set(self.reads) <= {"features", "text"}

    def parts(self) -> list[Score]:
        return self.of

    def linked(self, others: Mapping[str, Score]) -> Score:
        if not self.of and others.get(self.name, self).parts():
            return others[self.name].linked(others)
        parts = [others.get(part.name, part) if part.model_fields_set <= {"name"} else part for part in self.of]
        return self.model_copy(update={"of": [part.model_copy(update={"tune": {}}) for part in parts]})

    def located(self, find: Callable[[str], str]) -> Score:
        return self.model_copy(update={"of": [part.located(find) for part in self.of]})

    def refusal(self, capabilities: ModelCapabilities) -> str | None:
        if len(self.of) < 2:
            return "it needs two scores or more, as in {name: combined, of: [relative_discriminant, knn]}"
        return next((f"of its part {p.name}, {why}" for p in self.of if (why := p.refusal(capabilities))), None)

    def revision(self) -> str | None:
        return digest([code_digest(part) or part.revision() for part in self.of])

    def fit(self, known: FitData) -> State:
        state: State = {}
        on_val = self.fits_on_val and len(known.val_labels) > 1
        folds = [] if on_val else list(known.in_folds(_FOLDS, _IMAGES))
        for number, part in enumerate(self.of):
            fitted = Fitted(part, part.fit(known))
            values = [Fitted(part, part.fit(rest))(known.outputs.rows(rows)) for rest, rows in folds]
            spread, mean = torch.std_mean(torch.cat(values or [fitted(known.val)]), correction=0)
            state |= prefixed(f"{number}.state", fitted.state)
            state |= {f"{number}.mean": mean, f"{number}.std": spread if spread > 0 else torch.ones_like(spread)}
        return state

    def compute(self, outputs: Outputs, state: State) -> Tensor:
        standardised = [
            (part.compute(outputs, under(f"{n}.state", state)) - state[f"{n}.mean"]) / state[f"{n}.std"]
            for n, part in enumerate(self.of)
        ]
        return torch.stack(standardised).sum(dim=0)
