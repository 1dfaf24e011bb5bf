import re
import shutil

import numpy as np
import pandas as pd
import pytest
from builders import LEVELS, photo_folder, tiny_recipe, write
from sklearn.metrics import roc_auc_score

import finegrain
from finegrain.study.report import canvas, numbers
from finegrain.study.report.caveats import caveats
from finegrain.study.report.sorting import sort_into_studies
from finegrain.study.results.run import Run

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two recipes, each over two seeds and two draws."""
    folder = tmp_path_factory.mktemp("study")
    sampled = {"holdout": {level: {"sample": 1} for level in LEVELS}}
    tiny_recipe(folder, sampled, "baseline.yaml", train={"epochs": 1})
    write(folder / "other.yaml", "extends: baseline.yaml\nmethod: {name: ensemble, members: 2}\ntrain: {epochs: 2}")
    recipes = write(folder / "study.yaml", "compare: [baseline.yaml, other.yaml]")
    finegrain.run(recipes, folder / "out", seeds=2, draws=2, gallery=True)
    return folder


def runs_of(study, pattern="*"):
    return [Run.open(path) for path in sorted((study / "out/runs").glob(pattern))]


def test_the_page_is_self_contained_and_every_figure_has_its_files(study):
    report = study / "out/report"
    page = (report / "index.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert all((report / link).is_file() for link in re.findall(r'href="([^#"][^"]*)', page))
    figures = (
        "auroc_by_level fpr95_by_level roc stauroc stauroc_curve distributions difficulty tree training cost "
        "differences scores reliability overview thresholds"
    )
    assert {path.name for path in (report / "figures").iterdir()} == {
        f"{name}.{kind}" for name in figures.split() for kind in ("pdf", "svg", "png", "csv")
    }
    for part in (
        "synthetic",
        "read off the test sets",
        "Known, novel or foreign",
        "Distinct predictions",
        "image/jpeg",
    ):
        assert part in page


def test_repeats_are_pooled_and_differences_are_paired(study):
    from scipy.stats import sem

    def per_draw(pattern):
        rows = pd.concat(run.metrics.assign(draw=run.info["draw"]) for run in runs_of(study, pattern))
        return (
            rows.query("score == 'msp' and known == 'test' and unknown == 'semantic' and metric == 'auroc'")
            .groupby("draw")
            .value.mean()
        )

    def row(table):
        rows = pd.read_csv(study / f"out/report/tables/{table}.csv")
        return rows.query("method == 'other' and unknown == 'semantic' and metric == 'auroc'").iloc[0]

    assert (row("comparison").value, row("comparison").runs) == (pytest.approx(per_draw("other*").mean()), 4)
    manifests = pd.concat(run.split.manifest.query("role == 'holdout'") for run in runs_of(study))
    nodes = {lineage[:level] for lineage, level in zip(manifests.lineage, manifests.level, strict=True)}
    assert row("comparison")[["unit", "units"]].tolist() == ["node", len(nodes)]
    gains = per_draw("other*") - per_draw("baseline*")
    assert row("differences").value == pytest.approx(gains.mean())
    assert row("differences").high > gains.mean() + 2 * sem(gains)
    assert "†" in (study / "out/report/tables/comparison.md").read_text()


def test_repeats_with_other_scores_or_outliers_are_not_averaged(tmp_path):
    recipe = tiny_recipe(tmp_path, method="oe", train={"epochs": 1}, scores=["msp", "knn"])
    pools = [photo_folder(tmp_path / name / "pool", [(name,)]) for name in "xy"]
    changes = [{}, {"scores": ["msp", {"name": "knn", "k": 1}]}, {"scores": ["energy"]}, {"outliers": pools[1]}]
    runs = [
        finegrain.train(recipe, tmp_path / str(n), set={"outliers": pools[0], "seed": n} | c)
        for n, c in enumerate(changes)
    ]
    (study,) = sort_into_studies(runs)
    assert [(len(entry.repeats), entry.scores) for entry in study.entries] == [
        (2, ["msp"]),
        (1, ["energy"]),
        (1, ["msp", "knn"]),
    ]
    assert study.entries[0].get(("test", "L1"), "auroc", "knn") is None


def test_finished_runs_are_skipped(study, monkeypatch):

    reported = []
    monkeypatch.setattr("finegrain.study.run.schedule.execute", None)
    monkeypatch.setattr("finegrain.api.run.write_report", lambda runs, *rest: reported.extend(runs))
    finegrain.run(study / "study.yaml", study / "out", seeds="0,1", draws=2)
    assert len(reported) == 8


def test_other_splits_recipes_and_copies_are_never_pooled(study, trained, tmp_path):
    first = runs_of(study, "baseline")[0]
    copy = Run.open(shutil.copytree(first.folder, tmp_path / "copy"))
    namesake = runs_of(study, "other-seed1")[0]
    namesake.info["name"] = "baseline"
    studies = sort_into_studies([first, copy, namesake, trained])
    assert [[(e.name, len(e.repeats)) for e in s.entries] for s in studies] == [
        [("baseline", 1), ("baseline #2", 1)],
        [("recipe", 1)],
    ]
    uneven = sort_into_studies([first, *runs_of(study, "other*")])[0]
    assert any("different hold-out draws" in note for note in caveats(uneven))
    assert set(numbers.difference_rows(uneven).pairs) == {1}
    first.info["pretrained"] = True
    assert any("may have seen" in note for note in caveats(uneven))


def test_a_held_out_class_is_also_held_against_its_relatives_alone(trained):
    rows = numbers.difficulty_rows(sort_into_studies([trained])[0]).set_index(["held_out", "against"])
    scores = trained.scores
    held = scores[scores.lineage.str[-1] == "Swift 100A"]
    both = pd.concat([held, scores[(scores.set == "test") & (scores.lineage.str[1] == "Swift 100")]])
    found = rows.loc["Swift 100A", "relatives"]
    assert found.value == pytest.approx(roc_auc_score(both.set == "L3", both.msp))
    assert (held.prediction == found.taken_for).sum() == held.prediction.value_counts().max()


def test_users_text_stays_text_and_old_figures_go(study, tmp_path):
    names = ["<script>", "=1+1", "a_b & 50%", r"$\x$"]
    source = photo_folder(tmp_path / "photos", [(name,) for name in [*names, "p", "q"]])
    hierarchy = {"source": source, "levels": ["$l$"], "holdout_sets": {name: [name] for name in names}}
    split = finegrain.split(write(tmp_path / "h.yaml", hierarchy), tmp_path / "split")
    split.manifest[["id"]].assign(**{"=<b>": np.arange(len(split.manifest))}).to_csv(tmp_path / "s.csv", index=False)
    run = finegrain.metrics(tmp_path / "s.csv", split, tmp_path / "run", name="_<i>|")
    report = shutil.copytree(study / "out/report", tmp_path / "report")
    mine = write(report / "figures/mine.txt", "kept")
    page = finegrain.report(run, report).read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<(script|b|i)>", page)
    assert all(
        text in (report / "tables/comparison.tex").read_text() for text in (r"a\_b \& 50\%", r"\$\textbackslash{}x\$")
    )
    assert r"\_&lt;i&gt;\|" in (report / "tables/comparison.md").read_text()
    assert not re.search("(^|,)=", (report / "tables/comparison.csv").read_text(), re.MULTILINE)
    assert (mine.exists(), (report / "figures/training.png").exists()) == (True, False)


def test_nineteen_methods_are_all_drawn():
    parts = list(canvas.few_at_a_time(range(19)))
    assert [entry for entries, _, _ in parts for entry in entries] == list(range(19))
    assert [(len(entries), ending) for entries, ending, _ in parts] == [(5, ""), (5, "_2"), (5, "_3"), (4, "_4")]


def test_a_long_name_is_broken_between_its_words():
    assert canvas.wrapped("oe (relative_discriminant)", 16) == "oe (relative_\ndiscriminant)"
    assert canvas.wrapped("ternary-mixoe-linear", 16) == "ternary-mixoe-\nlinear"
