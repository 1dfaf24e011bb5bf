"""Dividing classes into groups of about equal size. A class is its position in the list of classes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from finegrain._util.errors import InputError, listed
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import Lineage, path_of

Groups = list[list[int]]
_SLACK = 1.25
"""A subtree stays whole while it is at most this many times an even share."""


def by_tree(lineages: Sequence[Lineage], count: int) -> Groups:
    def pack(members: list[int], depth: int, bins: int) -> Groups:
        share = math.ceil(len(members) / bins)
        subtrees: dict[Lineage, list[int]] = {}
        for member in members:
            subtrees.setdefault(lineages[member][: depth + 1], []).append(member)
        pieces: Groups = []
        for subtree in subtrees.values():
            is_large = len(subtree) > _SLACK * share
            pieces += pack(subtree, depth + 1, math.ceil(len(subtree) / share)) if is_large else [subtree]
        while len(pieces) < bins:
            pieces.remove(largest := max(pieces, key=len))
            pieces += pack(largest, depth + 1, 2)
        groups: Groups = [[] for _ in range(bins)]
        for piece in sorted(pieces, key=len, reverse=True):
            min(groups, key=len).extend(piece)
        return groups

    return sorted(map(sorted, pack(list(range(len(lineages))), 0, count)))


def by_features(means: Tensor, count: int) -> Groups:
    """Ward's clustering of the class means gives a tree, which is then divided like a hierarchy."""
    members = [[label] for label in range(len(means))]
    paths: list[Lineage] = [()] * len(means)
    for merge in linkage(means.double().numpy(), "ward"):
        sides = [members[int(side)] for side in merge[:2]]
        for name, side in zip("ab", sides, strict=True):
            for label in side:
                paths[label] = (name, *paths[label])
        members.append(sides[0] + sides[1])
    return by_tree(paths, count)


def at_random(sizes: Sequence[int], seed: int) -> Groups:
    order = np.random.default_rng(seed).permutation(sum(sizes))
    return sorted(sorted(part.tolist()) for part in np.split(order, np.cumsum(sizes)[:-1]))


def from_lists(classes: Sequence[Lineage], lists: Sequence[Sequence[str]]) -> Groups:
    """Each name is a known class, or a node that stands for the known classes below it."""
    tree = Tree(classes, ["class"] * len(classes[0]))
    found = [
        [leaf for name in names for leaf in tree.below[tree.find(name, "groups, among the known classes")[0]]]
        for names in lists
    ]
    listed_classes = [leaf for group in found for leaf in group]
    if wrong := [path_of(leaf) for leaf in classes if listed_classes.count(leaf) != 1]:
        raise InputError(f"groups: each known class belongs in exactly one group. Check {listed(wrong)}.")
    if len(found) < 2 or not all(found):
        raise InputError("groups: list two or more groups, none of them empty.")
    return [sorted(map(classes.index, group)) for group in found]
