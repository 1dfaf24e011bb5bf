"""No command replaces a user's work, and a detector holds nothing that it should not."""

import shutil

import pandas as pd
import pytest
from builders import TINY, coloured, faults_of, write

import finegrain

pytestmark = pytest.mark.xdist_group("nothing lost")
COLOURS = {"red": (200, 60, 60), "orange": (200, 130, 60), "blue": (60, 60, 200), "=teal": (60, 160, 200)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("private-name")
    for name, colour in COLOURS.items():
        coloured(root / "photos" / name, "{n}.png", colour, 12, spread=5)
        coloured(root / "site" / name, f"patient-{name}-{{n}}.png", colour, 12, spread=5)
    finegrain.fit(root / "photos", root / "detector", effort="quick", set=TINY)
    return root


@pytest.mark.parametrize("name", ["summary.json", "index.html", "verdicts.csv"])
def test_discover_replaces_its_own_files_alone(folder, tmp_path, name):
    theirs = write(tmp_path / "theirs" / name, '{"version": 1}')
    assert "--out" in faults_of(finegrain.discover, folder / "detector", folder / "site", theirs.parent)
    for pictures in ("site", "site/red"):
        finegrain.discover(folder / "detector", folder / pictures, tmp_path / "review")
    changed = write(tmp_path / "review" / name, (tmp_path / "review" / name).read_text() + " ")
    assert "has been changed" in faults_of(finegrain.discover, folder / "detector", folder / "site", changed.parent)
    assert (theirs.read_text(), changed.read_text()[-1]) == ('{"version": 1}', " ")


def test_predict_keeps_a_table_that_an_expert_has_changed(folder, tmp_path):
    for pictures in ("site/blue", "site/red"):
        finegrain.predict(folder / "detector", folder / pictures, out := tmp_path / "verdicts.csv")
    pd.read_csv(out).assign(expert="hours of work").to_csv(out, index=False)
    assert "has been changed" in faults_of(finegrain.predict, folder / "detector", folder / "site", out)
    assert "hours of work" in out.read_text()


def test_a_changed_card_report_split_or_schema_is_kept(folder, trained, tmp_path):
    detector = shutil.copytree(folder / "detector", tmp_path / "d")
    commands = {
        "d/card.html": lambda: finegrain.fit(folder / "photos", detector, effort="quick", set=TINY),
        "report/tables/comparison.tex": lambda: finegrain.report(trained, tmp_path / "report"),
        "split/hierarchy.yaml": lambda: finegrain.split(trained.folder / "split/hierarchy.yaml", tmp_path / "split"),
        "recipe.schema.json": lambda: finegrain.schema(tmp_path),
    }
    for name, command in commands.items():
        command()
        assert (tmp_path / name).is_file()
        write(tmp_path / name, "mine")
        assert ("has been changed" in faults_of(command), (tmp_path / name).read_text()) == (True, "mine")


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("xlsx", pd.read_excel), ("TSV", pd.read_table), ("parquet", pd.read_parquet), ("json", pd.read_json)],
)
def test_a_table_is_written_as_its_name_says(folder, tmp_path, suffix, read):
    table = finegrain.predict(folder / "detector", folder / "site/=teal", tmp_path / f"v.{suffix}")
    found = read(tmp_path / f"v.{suffix}")
    assert found.novelty.tolist() == pytest.approx(table.novelty.tolist())
    assert found.nearest[0] == ("'=teal" if suffix == "TSV" else "=teal")


def test_a_name_that_promises_another_format_is_refused(folder, tmp_path):
    arguments = folder / "detector", folder / "site"
    assert "cannot be written as .xls" in faults_of(finegrain.predict, *arguments, tmp_path / "v.xls")
    assert "is JSON" in faults_of(finegrain.predict, *arguments, tmp_path / "v.csv", format="coco")


def holding(detector, text):
    return [file.name for file in detector.iterdir() if text.encode() in file.read_bytes()]


def test_no_absolute_path_reaches_a_detector(folder, tmp_path):
    coloured(folder / "junk", "{n}.png", (120, 120, 120), 6)
    finegrain.fit(folder / "photos", tmp_path / "junk", effort="quick", set=TINY, irrelevant=folder / "junk")
    finegrain.add(folder / "detector", folder / "site", tmp_path / "added")
    finegrain.calibrate(folder / "detector", folder / "site", tmp_path / "calibrated")
    paths = sorted(folder.glob("photos/*/*.png"))
    groups = [str(path.with_name(path.stem[-1])) for path in paths]
    fitted = finegrain.Detector.fit(
        paths, [path.parent.name for path in paths], groups=groups, effort="quick", set=TINY
    )
    fitted.save(tmp_path / "python")
    assert [holding(detector, "private-name") for detector in tmp_path.iterdir()] == [[]] * 4


def test_forgetting_reaches_the_calibration_pictures(folder, tmp_path):
    finegrain.calibrate(folder / "detector", folder / "site", calibrated := tmp_path / "calibrated")
    assert holding(calibrated, "patient-red")
    for name, edit in {"forget": folder / "site/red", "remove": "red"}.items():
        finegrain.edit(calibrated, tmp_path / name, **{name: edit})
        assert (holding(tmp_path / name, "patient-red"), bool(holding(tmp_path / name, "patient-blue"))) == ([], True)
