"""`finegrain fit`, and the folder that it writes."""

import csv
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from builders import LEAVES, TINY, coloured, faults_of, photo_folder, tiny_recipe, write
from PIL import ExifTags, Image

import finegrain
from finegrain import Detector
from finegrain._util import io as atomic

pytestmark = pytest.mark.xdist_group("fit")
COLOURS = {
    "warm/red": (200, 60, 60),
    "warm/<b>": (200, 130, 60),
    "cold/blue": (60, 60, 200),
    "cold/teal": (60, 160, 200),
}
QUICK = ["--effort", "quick", *(word for key, value in TINY.items() for word in ("--set", f"{key}={value}"))]


def fit(source, out, **options):
    return finegrain.fit(source, out, effort="quick", set=TINY, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    for name, colour in COLOURS.items():
        coloured(folder / "photos" / name, "{n}.png", colour, 20)
    coloured(folder / "photos/warm/red", "wrong{n}.png", COLOURS["cold/blue"], 1)
    coloured(folder / "photos/cold/rare", "{n}.png", (60, 200, 60), 3)
    fit(folder / "photos", folder / "detector")
    return folder


def test_fit_learns_every_picture_and_says_how_good_it_is(folder, cli, monkeypatch):
    monkeypatch.delattr("finegrain.models.features.decoded_batches")  # The second time, all is in the cache.
    code, printed = cli("fit", folder / "photos", "--out", folder / "detector", *QUICK)
    estimate = json.loads((folder / "detector/estimate.json").read_text())
    assert (code, estimate["pictures"]) == (0, 84)
    assert estimate == Detector.load(folder / "detector").estimate
    assert all(0 < estimate[name] <= 1 for name in ("accuracy", "accepted", "caught", "auroc"))
    assert all(
        words in printed for words in (f"It names {estimate['accuracy']:.0%} (", "taken like these", "'cold/rare'")
    )
    card = (folder / "detector/card.html").read_text()
    assert all(
        words in card for words in ("cold/rare has 3 picture", "warm/red/wrong0.png", "data:image/jpeg", "&lt;b&gt;")
    )
    assert "warm/<b>" not in card
    assert (
        "holds another detector"
        in cli("fit", folder / "photos", "--out", folder / "detector", *QUICK, "--accept", 0.8)[1]
    )


def test_folders_a_table_a_hierarchy_and_python_give_one_detector(folder, tmp_path):
    paths = sorted(folder.glob("photos/*/*/*.png"))
    table = pd.DataFrame([(p, *p.parts[-3:-1]) for p in paths], columns=["File", "Group", "Kind"])
    table.to_csv(tmp_path / "labels.csv", index=False, sep=";")
    source = {"kind": "folder", "root": str(folder / "photos")}
    write(tmp_path / "h.yaml", {"source": source, "levels": ["a", "b"], "holdout": {"b": ["teal"]}})
    detectors = [fit(tmp_path / name, tmp_path / f"of-{name}") for name in ("labels.csv", "h.yaml")]
    for pictures in (paths, [np.asarray(Image.open(path)) for path in paths]):
        detectors.append(Detector.fit(pictures, table[["Group", "Kind"]], effort="quick", set=TINY))
    expected = Detector.load(folder / "detector").predict(paths)
    for detector in detectors:
        pd.testing.assert_frame_equal(detector.predict(paths), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--effort", "best"], "no effort 'best'"),
        (["--accept", "95"], "less than 1"),
        (["--group", "burst"], "no name of a picture in"),
        (["--levels", "kind"], "belongs 1 class folder deep"),
        (["--irrelevant", "nowhere"], "no such folder"),
        (["--set", "model.freeze=none"], "--effort thorough"),
        (["--set", "detector.novel=odin"], "cannot fit 'odin'"),
    ],
)
def test_bad_options_are_refused_before_any_work(folder, tmp_path, cli, options, message):
    code, printed = cli("fit", folder / "photos", "--out", tmp_path / "new", *QUICK, *options)
    assert (code, message in printed, os.listdir(tmp_path)) == (2, True, []), printed


def test_a_broken_picture_is_named_and_may_be_left_out(folder, tmp_path):
    write(shutil.copytree(folder / "photos", tmp_path / "photos") / "warm/red/bad.png", "junk")
    assert "bad.png: the image is broken" in faults_of(fit, tmp_path / "photos", tmp_path / "d")
    assert fit(tmp_path / "photos", tmp_path / "d", skip_broken=True).estimate["pictures"] == 84


def test_a_resized_copy_is_the_same_object(tmp_path):
    photo_folder(tmp_path / "photos", LEAVES[:3], 8)
    for path in list(tmp_path.glob("photos/**/*.png")):
        Image.open(path).resize((96, 72)).save(path.with_suffix(".jpg"), quality=90)
    assert fit(tmp_path / "photos", tmp_path / "d").estimate["objects"] == 24


@pytest.mark.parametrize(("told_by", "shift"), [("table", 45), ("exif", 45), ("table", 0)])
def test_the_figures_across_days_lead_where_they_are_lower(tmp_path, told_by, shift):
    rng, rows = np.random.default_rng(0), []
    for day, (kind, colour) in ((day, pair) for day in range(1, 13) for pair in enumerate(COLOURS.values())):
        tint, exif = np.add(colour, rng.normal(0, shift, 3)), Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2024:05:{day:02} 10:00:00"}
        for n, path in enumerate(coloured(tmp_path / f"photos/{kind}", f"{day}-{{n}}.png", tint, 5, spread=8)):
            Image.open(path).save(path, exif=exif if told_by == "exif" else None)
            rows.append((path, kind, f"2024-05-{day:02} 10:0{n}" if n % 2 else f"{day} May 2024", len(rows)))
    rows = pd.DataFrame(rows, columns=["path", "label", "Date taken", "group"])
    rows.to_csv(tmp_path / "labels.csv", index=False)
    estimate = fit(tmp_path / ("labels.csv" if told_by == "table" else "photos"), tmp_path / "d").estimate
    (across,) = estimate["across"]
    assert (across["units"], bool(estimate["holds_across"])) == (12, bool(shift) and told_by == "table")
    if told_by == "exif":  # The times show that a day's pictures belong together, so no figure is too hopeful.
        assert estimate["recognised"] == pytest.approx(across["recognised"], abs=0.1)
    elif shift:
        assert estimate["recognised"] == across["recognised"] < estimate["alike"]["recognised"] - 0.1


def test_other_settings_never_replace_a_saved_detector(tmp_path):
    features, labels = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 3
    Detector.fit(features, labels, 0.9).save(tmp_path / "d")
    Detector.fit(features, labels, 0.9).save(tmp_path / "d")
    assert "holds another detector" in faults_of(Detector.fit(features, labels, 0.5).save, tmp_path / "d")


@pytest.mark.parametrize("file", ["model", "scores", "examples"])
def test_a_damaged_file_is_refused(folder, tmp_path, file):
    path = shutil.copytree(folder / "detector", tmp_path / "d") / f"{file}.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert f"{file}.safetensors: this file is damaged" in faults_of(Detector.load, tmp_path / "d")


def test_a_folder_is_swapped_whole_and_what_a_kill_left_is_removed(folder, tmp_path, monkeypatch):
    detector = Detector.load(shutil.copytree(folder / "detector", tmp_path / "d"))
    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr(atomic, "_remove", lambda scratch: None)
        killed.setattr(atomic, "_exchange", lambda *paths: (_ for _ in ()).throw(KeyboardInterrupt))
        detector.save(tmp_path / "d")
    assert len(os.listdir(tmp_path)) == 2
    assert Detector.load(tmp_path / "d").classes == detector.classes
    write(tmp_path / "d/notes.txt", "mine")
    detector.save(tmp_path / "d")
    assert (os.listdir(tmp_path), (tmp_path / "d/notes.txt").read_text()) == (["d"], "mine")


def test_a_carriage_return_in_a_name_stays_in_its_cell(folder, tmp_path):
    shutil.copy(folder / "photos/warm/red/0.png", tmp_path / "a\r=1+1.png")
    finegrain.predict(folder / "detector", tmp_path, tmp_path / "out/v.csv")
    with open(tmp_path / "out/v.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["path", str(tmp_path / "a\r=1+1.png")]


def test_a_backbone_that_an_init_has_tuned_sets_no_threshold_out_of_fold(tmp_path):
    tiny_recipe(tmp_path, file="tuned.yaml", train={"epochs": 1})
    keys = {"init": "tuned.yaml", "model": {"freeze": "all"}, "train": {"optimizer": "lda"}}
    recipe = tiny_recipe(tmp_path, **keys)
    assert "has seen every fold" in faults_of(finegrain.check, recipe, set={"detector.thresholds": "out_of_fold"})
    detector = Detector.load(finegrain.export(finegrain.train(recipe, tmp_path / "run"), tmp_path / "d"))
    assert "tuned on all of its examples" in faults_of(detector.add, np.zeros((1, 128)), [None])


def test_draws_in_turn_hold_each_class_out_once_and_init_asks_for_them(folder, tmp_path, caplog):
    for kind in range(6):
        coloured(tmp_path / f"photos/{kind}", "{n}.png", (40 * kind, 0, 0), 8)
    hierarchy, _ = finegrain.init(tmp_path / "photos", tmp_path / "study")
    assert "root: ../photos}" in hierarchy.read_text()
    splits = [finegrain.split(hierarchy, tmp_path / f"s{draw}", draw=draw) for draw in range(6)]
    assert len({split.manifest.lineage[split.manifest.role == "holdout"].iloc[0] for split in splits}) == 6
    write(hierarchy, hierarchy.read_text().replace("in_turn", "independent"))
    recipe = {"hierarchy": str(hierarchy), "model": {"backbone": "resnet_mini", "image_size": 16}, "draws": 6}
    finegrain.check(write(tmp_path / "r.yaml", recipe))
    assert "of the 6 draws differ" in caplog.text


def specimens(root, name, colour, count):
    """Five pictures of each, in a folder of its own."""
    return [path for n in range(count) for path in coloured(root / name / f"{name}{n}", "{n}.png", colour, 5)]


@pytest.mark.parametrize("group", ["folder", "Specimen"])
def test_add_counts_objects_as_fit_did(tmp_path, group):
    def labels(part, colours, count):
        paths = [path for name, colour in colours.items() for path in specimens(tmp_path / part, name, colour, count)]
        rows = [f"{path.relative_to(tmp_path)};{path.parts[-3]};{path.parts[-2]}" for path in paths]
        table = write(tmp_path / f"{part}.csv", "\n".join(["March;Lab 2;draft", "File;Label;Specimen", *rows]))
        return tmp_path / part if group == "folder" else table

    old = labels("old", {"red": (200, 60, 60), "blue": (60, 60, 200)}, 8)
    assert fit(old, tmp_path / "d", group=group).classes == [("blue",), ("red",)]
    bigger = finegrain.add(tmp_path / "d", labels("new", {"green": (60, 200, 60)}, 2), tmp_path / "bigger")
    assert ("green",) in bigger.classes and "2 different objects" in bigger.changes


def test_a_review_inside_the_batch_is_not_judged(folder, tmp_path, caplog):
    coloured(tmp_path / "new", "{n}.png", (60, 200, 60), 6)
    finegrain.discover(folder / "detector", tmp_path / "new", tmp_path / "new/review")
    assert len(finegrain.predict(folder / "detector", tmp_path / "new", group_by="(burst)")) == 6
    assert "each is judged alone" in caplog.text
    moved = Detector.load(folder / "detector").edit(rename={"teal": "/other/teal"})
    assert ("other", "teal") in moved.classes
