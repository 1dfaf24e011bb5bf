"""Figures of trees: the classes with their hold-outs, and a network that has grown branches."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from finegrain._util.plotting import COLOURS, COLUMN, GREY, PAGE, is_narrow, short, wrapped
from finegrain.data.hierarchy import Tree
from finegrain.data.lineage import Lineage, path_of
from finegrain.study.report import canvas
from finegrain.study.report.canvas import Chart
from finegrain.study.report.study import Study

_ROW = 0.135
_MAX_ROWS = 130
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}


def class_tree(study: Study) -> Iterator[Chart]:
    split = study.split
    if split.is_multi_label:
        return
    rows = split.manifest[split.manifest.role != "true_ood"]
    tree = Tree(rows.lineage, split.hierarchy.levels)
    held = rows[rows.role != "known"]
    sets = {lineage[:level]: name for lineage, level, name in zip(held.lineage, held.level, held.set, strict=True)}
    colours = {name: COLOURS[1 + place % (len(COLOURS) - 1)] for place, name in enumerate(dict.fromkeys(held.set))}
    leads_to_holdout = {node[:depth] for node in sets for depth in range(len(node))}
    column = max(1.75, max(len(name) for leaf in tree.leaves for name in leaf) / 15)
    is_large = len(tree.leaves) > _MAX_ROWS
    figure, (axes,) = canvas.panels(1, 1, width=min(PAGE, max(COLUMN, column * len(tree.levels))))
    lines = 0

    def draw(node: Lineage, colour: str) -> float:
        nonlocal lines
        colour = colours.get(sets.get(node, ""), colour)
        children, name = tree.children(node) if len(node) < len(tree.levels) else [], "".join(node[-1:])
        if is_large and node and children and node not in leads_to_holdout:
            children, name = [], f"{name} ({len(tree.below[node])})"
        if is_large and lines > _MAX_ROWS and children:
            children, name = [], f"{name} ({len(tree.below[node])})"
        if is_large and len(children) > 10:
            children = [child for child in children if child in leads_to_holdout or child in sets][
                : _MAX_ROWS // 4
            ] or children[:10]
            name += " (in part)" if node else ""
        name = wrapped(name, int(15 * figure.get_figwidth() / len(tree.levels)))
        if children:
            places = [draw(child, colour) for child in children]
            height = (places[0] + places[-1]) / 2
            _fork(axes, len(node) - 1, height, places, colour if node else "none")
        else:
            height, lines = lines + name.count("\n") / 2, lines + 1 + name.count("\n")
        if node:
            weight = "bold" if node in sets else "normal"
            axes.text(
                len(node) - 1,
                height,
                name,
                color=colour,
                va="center",
                size=7 - is_narrow(),
                weight=weight,
                bbox=_BACKING,
            )
        return height

    draw((), "#333333")
    figure.set_figheight(0.4 + _ROW * lines)
    axes.set(xlim=(-0.03, len(tree.levels) - 0.1), ylim=(lines - 0.4, -1.9))
    axes.set_axis_off()
    for depth, level in enumerate(tree.levels):
        axes.text(depth, -1.4, short(level, 22), va="center", style="italic", color=GREY)
    canvas.key(
        figure,
        [Patch(color=colour) for colour in ("#333333", *colours.values())],
        ["Known", *map(study.in_words, colours)],
    )
    data = rows.assign(lineage=rows.lineage.map(path_of)).groupby(["lineage", "set"]).size().reset_index(name="images")
    draws = f" in draw {split.draw}" if split.hierarchy.is_sampled else ""
    yield Chart(
        "tree",
        f"The classes and their hold-outs{draws}." + (" Branches without any are folded." if is_large else ""),
        figure,
        data,
    )


def _fork(axes: Axes, x: float, y: float, children: list[float], colour: str) -> None:
    style: dict[str, Any] = {"color": colour, "linewidth": 0.5, "zorder": 1}
    axes.hlines([y, *children], [x, *[x + 0.88] * len(children)], [x + 0.88, *[x + 1] * len(children)], **style)
    axes.vlines(x + 0.88, children[0], children[-1], **style)


def learned_trees(study: Study) -> Iterator[Chart]:
    for entry in study.entries:
        if not (learned := entry.first.info.get("network", {})).get("stages"):
            continue
        stages, groups = learned["stages"], learned["groups"]
        names = [wrapped(", ".join(group), 18 if is_narrow() else 44) for group in groups]
        row_height = max(0.42, 0.12 * max(name.count("\n") + 2 for name in names))
        figure, (axes,) = canvas.panels(1, 0.9 + row_height * len(groups), width=PAGE)
        # Ordered by their way through the network, the groups of one branch lie side by side.
        ways = [
            [next(b["groups"][0] for b in s["branches"] if group in b["groups"]) for s in stages]
            for group in range(len(groups))
        ]
        row_of = {group: row for row, group in enumerate(sorted(range(len(groups)), key=ways.__getitem__))}
        at: dict[int, tuple[int, float]] = {}
        colour, rows = canvas.look(entry)["color"], []
        for x, stage in enumerate(stages):
            for branch in stage["branches"]:
                y = sum(row_of[group] for group in branch["groups"]) / len(branch["groups"])
                if before := at.get(branch["groups"][0]):
                    axes.plot([before[0], x], [before[1], y], color=colour, zorder=1)
                box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour}
                axes.text(x, y, f"{100 * branch['kept']:.0f}", ha="center", va="center", size=6, bbox=box)
                at |= dict.fromkeys(branch["groups"], (x, y))
                rows.append(
                    [stage["name"], " | ".join(", ".join(groups[group]) for group in branch["groups"]), branch["kept"]]
                )
        for group, (x, y) in at.items():
            axes.plot([x, len(stages) - 0.1], [y, row_of[group]], color=colour, zorder=1)
        axes.set_xticks(range(len(stages)), [stage["name"] for stage in stages], rotation=40, ha="right")
        axes.set_yticks([row_of[group] for group in range(len(groups))], names, size=7)
        axes.set(xlim=(-0.6, len(stages) - 0.1), ylim=(len(groups) - 0.5, -0.5), title=short(entry.name, 60))
        axes.yaxis.tick_right()
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        caption = (
            f"The network that {entry.name} learnt in its first run, and its groups of classes. Each box gives "
            "the percentage of a block's inner channels that is kept."
        )
        yield Chart(
            f"learned_tree_{entry.number + 1}", caption, figure, pd.DataFrame(rows, columns=["stage", "groups", "kept"])
        )
