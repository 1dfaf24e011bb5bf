"""Choosing settings, the control, Holm's correction and the `report` block."""

import re
import shutil
import subprocess
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from builders import OUTLIERS, coloured, faults_of, tiny_recipe, write
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

import finegrain
from finegrain.measures.intervals import holm
from finegrain.study.report import tables
from finegrain.study.results.run import Run

pytestmark = pytest.mark.xdist_group("paper")
SHOWN = r"OE_50% & {$\more} λ"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    tiny_recipe(folder, {"tuning": {"variant": ["Plank 100A"]}}, "baseline.yaml", scores=["msp", "energy"])
    write(folder / "control.yaml", "extends: baseline.yaml\ninit: baseline.yaml\ntrain: {epochs: 1}")
    keys = {"method": "oe", "outliers": OUTLIERS, "grid": {"train.lr": [1e-5, 0.02]}}
    write(folder / "oe.yaml", {"extends": "control.yaml"} | keys)
    block = {"choose": True, "width": "column", "methods": ["oe", "control", "baseline"], "names": {"oe": SHOWN}}
    study = {"compare": ["baseline.yaml", "control.yaml", "oe.yaml"], "report": block}
    finegrain.run(write(folder / "study.yaml", study), folder / "out")
    return folder / "out"


def auroc(run, score, known, unknown):
    rows = run.scores[(run.scores.set == known) | (run.scores.role == unknown)]
    return roc_auc_score(rows.role == unknown, rows[score])


def test_settings_are_chosen_on_the_tuning_hold_outs_and_shown_once(out):
    tried = [(Run.open(path), score) for path in sorted(out.glob("runs/oe*")) for score in ("msp", "energy")]
    run, score = max(tried, key=lambda own: auroc(*own, "val", "tuning"))
    table = pd.read_csv(out / "report/tables/comparison.csv").query("known == 'test' and unknown == 'semantic'")
    assert table.method.tolist() == [SHOWN, "control", "baseline"]
    assert table.value.iloc[0] == pytest.approx(auroc(run, score, "test", "holdout"))
    assert sorted(pd.read_csv(out / "report/tables/tried.csv").chosen) == [False, True]


def test_a_fine_tuned_method_is_held_against_its_control(out):
    table = pd.read_csv(out / "report/tables/differences.csv")
    assert set(zip(table.method, table.against, strict=True)) == {(SHOWN, "control"), ("control", "baseline")}
    for _, rows in table.groupby(["known", "unknown", "metric"]):
        assert rows.p_holm.min() == pytest.approx(min(1, 2 * rows.p.min()))
    assert "did best at telling held-out classes" in (out / "report/index.html").read_text()


def test_holm_gives_the_textbook_values_and_keeps_the_family_wise_error():
    assert list(holm([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    nulls = np.random.default_rng(0).random((4000, 8))
    assert np.mean([min(holm(own)) < 0.05 for own in nulls]) == pytest.approx(0.05, abs=0.01)


def test_every_figure_is_one_column_wide(out):
    figures = list(out.glob("report/figures/*.png"))
    assert {"thresholds", "roc", "auroc_by_level"} <= {path.stem for path in figures}
    for image in map(Image.open, figures):
        assert image.width / image.info["dpi"][0] == pytest.approx(3.5, abs=0.05)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_table_compiles_and_the_best_is_bold(out, tmp_path):
    tables = "\n\n".join(rf"\input{{{path}}}" for path in out.glob("report/tables/*.tex"))
    write(
        tmp_path / "a.tex",
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}",
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-800:]
    assert b"Overfull" not in done.stdout, done.stdout
    text, values = (out / "report/tables/paper.tex").read_text(), pd.read_csv(out / "report/tables/paper.csv")
    rows = values[values.unknown == "L1"].groupby("metric").value
    assert all(rf"\textbf{{{100 * best:.1f}}}" in text for best in (rows.max()["auroc"], rows.min()["fpr95"]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_prints_whole_and_is_legible_on_a_phone(out, tmp_path):
    from playwright.sync_api import sync_playwright
    from pypdf import PdfReader

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((out / "report/index.html").as_uri())
        assert page.evaluate("[...document.links].filter((a) => a.hash && !document.querySelector(a.hash)).length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("Math.min(...[...document.querySelectorAll('.chart img')].map((i) => i.width))") >= 350
        assert page.evaluate(
            "[...document.querySelectorAll('td')].every((td) => td.getBoundingClientRect().right <= 390)"
        )
        page.emulate_media(media="print")
        cells = page.locator("th, td").all_inner_texts()
        page.pdf(path=tmp_path / "report.pdf", format="A4")
    printed = "".join("".join(page.extract_text().split()) for page in PdfReader(tmp_path / "report.pdf").pages)
    assert {SHOWN, "control", "baseline", "Hardware"} <= set(cells)
    assert [cell for cell in cells if "".join(cell.split()) not in normalize("NFKC", printed)] == []


@pytest.fixture(scope="module")
def swapped(tmp_path_factory):
    """The report of a tuned run, in whose red class four green pictures lie."""
    folder = tmp_path_factory.mktemp("swapped")
    colours = {"red": (220, 40, 40), "green": (40, 220, 40), "blue": (40, 40, 220), "grey": (120, 120, 120)}
    for name, colour in colours.items():
        coloured(folder / "photos" / name, "{n}.png", colour, 40, spread=12)
    for number in range(4):
        (folder / f"photos/green/{number}.png").rename(folder / f"photos/red/swapped{number}.png")
    hierarchy = {"source": {"kind": "folder", "root": "photos"}, "levels": ["colour"], "holdout": {"colour": ["grey"]}}
    write(folder / "hierarchy.yaml", hierarchy)
    keys = {"model": {"backbone": "resnet_mini", "image_size": 16}, "train": {"epochs": 3}, "scores": ["msp"]}
    run = finegrain.train(write(folder / "tuned.yaml", {"hierarchy": "hierarchy.yaml"} | keys), folder / "run")
    for file in list(folder.glob("photos/grey/*"))[::2]:
        file.unlink()
    finegrain.report(folder / "run", folder / "report", gallery=True)
    manifest = run.split.manifest
    return folder / "report/index.html", int(manifest.id[manifest.set == "train"].str.contains("swapped").sum())


def test_the_gallery_accuses_the_swapped_labels_alone_and_outlasts_moved_pictures(swapped, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(swapped[0].as_uri())
    captions = page.locator("figcaption", has_text="looks like").all_text_contents()
    assert swapped[1] and len(captions) == swapped[1] and all("red, looks like green" in text for text in captions)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()


def test_the_card_shows_each_class_with_its_figures_on_a_phone(browser, tmp_path):
    names = np.repeat([f"echinoderm_larva_seastar_brachiolaria_{number}" for number in range(4)], 20)
    features = np.random.default_rng(0).normal(size=(80, 8)) + np.eye(4, 8).repeat(20, axis=0) * 3
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((finegrain.Detector.fit(features, names).save(tmp_path / "detector") / "card.html").as_uri())
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('td')].map((td) => td.getBoundingClientRect().right))")
        <= 390
    )
    expect(page.locator("body")).to_contain_text("both accepted and named rightly")
    page.close()


def test_each_class_has_the_catch_rate_of_the_detector_and_the_summary_names_its_method(out):
    run, table = Run.open(out / "runs/baseline"), pd.read_csv(out / "report/tables/caught_by_class.csv")
    manifest, verdicts = run.split.manifest, run.optional("verdicts").drop_duplicates("id").set_index("id").verdict
    held = manifest[manifest.role == "holdout"].drop_duplicates("id")
    expected = (verdicts[held.id] != "known").groupby(held.lineage.map("/".join).to_numpy()).mean()
    assert table[table.method == "baseline"].set_index("held_out").caught.to_dict() == pytest.approx(expected.to_dict())
    assert re.search(r"The detector of .+, which uses \w+, .* \(95% interval", (out / "report/index.html").read_text())


def test_report_set_changes_the_block(out, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("finegrain.study.report.page._sections", _tables_alone)
    changes = "baseline=oe", "methods=baseline,oe", "scores=energy", "names.energy=Energy"
    assert cli("report", out, "--out", tmp_path, *(f"--set={change}" for change in changes))[0] == 0
    assert set(pd.read_csv(tmp_path / "tables/comparison.csv").score.dropna()) == {"Energy"}
    assert set(pd.read_csv(tmp_path / "tables/differences.csv").against) == {SHOWN}
    assert "Did you mean 'control'" in faults_of(finegrain.report, out, tmp_path, set={"baseline": "controll"})


def _tables_alone(study, differences, caught):
    yield "Tables", [tables.comparison(study), tables.differences(study, differences)]
