"""How often a pooled 95% interval covers a known truth, and how wide it is. The scores are synthetic."""

import sys
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import norm

from finegrain.measures.intervals import Estimate
from finegrain.measures.pooling import mean_over_draws
from finegrain.measures.samples import Sample

SETUPS = ("fixed", "partly shared", "disjoint")
KNOWN, PER_NODE = 200, 30
# How far the two methods' held-out images lie from the known ones, and what varies about that.
SHIFTS, BY_NODE, BY_NODE_AND_METHOD, BY_MODEL = (1.2, 1.0), 0.7, 0.2, 0.15


@cache
def _sample(nodes: tuple[int, ...], images: int) -> Sample:
    lineages = [(str(node),) for node in nodes for _ in range(images)]
    table = pd.DataFrame({"lineage": lineages, "level": int(images == PER_NODE), "group": ""})
    return Sample.of(table.assign(id=table.index.astype(str)))


def _auroc(known: np.ndarray, unknown: np.ndarray, nodes: tuple[int, ...]) -> Estimate:
    """An AUROC is a mean over either side's images, which makes a thousand of them quick."""
    wins = unknown[:, None] > known
    over_known, over_held = (
        sample.share(shares, np.ones(len(shares), dtype=bool))
        for sample, shares in ((_sample((0,), KNOWN), wins.mean(axis=0)), (_sample(nodes, PER_NODE), wins.mean(axis=1)))
    )
    return Estimate(over_held.value, over_held.left_out + over_known.left_out, len(unknown), nodes=over_held.nodes)


def simulate(setup: str, draws: int, per_draw: int, trials: int) -> dict[str, float]:
    """The truth is the AUROC of a node that is drawn afresh. Every draw reuses the same images."""
    rng = np.random.default_rng([SETUPS.index(setup), draws, per_draw])
    truths = norm.cdf(np.array(SHIFTS) / np.sqrt(2 + BY_NODE**2 + BY_NODE_AND_METHOD**2 + BY_MODEL**2))
    count, found = {"fixed": per_draw, "partly shared": 8, "disjoint": per_draw * draws}[setup], []
    for _ in range(trials):
        known = rng.normal(size=KNOWN)
        images = rng.normal(0, BY_NODE, (count, 1)) + rng.normal(size=(count, PER_NODE))
        own = [images + shift + rng.normal(0, BY_NODE_AND_METHOD, (count, 1)) for shift in SHIFTS]
        firsts, gains = [], []
        for draw in range(draws):
            held = np.arange(per_draw) + draw * per_draw if setup == "disjoint" else rng.permutation(count)[:per_draw]
            nodes = tuple(sorted(held.tolist()))
            a, b = (_auroc(known, scores[list(nodes)].ravel() + rng.normal(0, BY_MODEL), nodes) for scores in own)
            firsts.append(a)
            gains.append(a - b)
        mean, gain = mean_over_draws(firsts), mean_over_draws(gains)
        (low, high), (least, most) = mean.interval(), gain.interval("difference")
        found.append([low <= truths[0] <= high, high - low, least <= truths[0] - truths[1] <= most, most - least])
    return dict(
        zip(("covered", "width", "difference covered", "difference width"), np.mean(found, axis=0), strict=True)
    )


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    cases = [(setup, draws, nodes) for nodes in (3, 1) for setup in SETUPS[nodes == 1 :] for draws in (2, 5, 20)]
    rows = [
        {"hold-outs": setup, "nodes per draw": nodes, "draws": draws} | simulate(setup, draws, nodes, trials)
        for setup, draws, nodes in cases
        if draws * nodes >= 3
    ]
    print(pd.DataFrame(rows).round(3).to_string(index=False))
