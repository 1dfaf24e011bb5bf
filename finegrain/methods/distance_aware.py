"""The methods that are short for the baseline with another head. Their settings are under `model.head`."""

from typing import Any

from finegrain.methods.base import Baseline


class SNGP(Baseline):
    name: str = "sngp"

    heads = ("sngp",)

    def model_defaults(self, has_weights: bool) -> dict[str, Any]:
        return {"head": self.name}


class DUQ(SNGP):
    name: str = "duq"

    heads = ("duq",)
