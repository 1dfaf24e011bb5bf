"""`edit`, `calibrate` and `predict --explain`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from builders import TINY, coloured, faults_of, write
from simulated import World

import finegrain
from finegrain import Detector

pytestmark = pytest.mark.xdist_group("upkeep")


@pytest.fixture(scope="module")
def fitted_once():
    world = World(makers=5, models=4, width=48)
    features, lineages, _ = world.draw(world.known, 30)
    return world, features, lineages, Detector.fit(features, lineages)


def accepted(detector, features):
    return (detector.predict(features).verdict == "known").mean()


def test_an_edit_equals_a_fresh_fit_on_the_same_examples(fitted):
    world, features, lineages, detector = fitted
    rename = {"MODEL01-1": "model02-1", "maker02": "Acme", "model03-1": "maker04/F-1", "model03-2": "F/A-18"}
    edited = detector.edit(rename=rename, remove=["model04-3"], forget=features[40:45])
    moves = {"model01-1": ("Acme", "model02-1"), "model03-1": ("maker04", "F-1"), "model03-2": ("maker03", "F/A-18")}
    names = [moves.get(model, ("Acme" if maker == "maker02" else maker, model)) for maker, model in lineages]
    kept = [row for row, (_, model) in enumerate(lineages) if model != "model04-3" and row not in range(40, 45)]
    fresh, batch = Detector.fit(features[kept], [names[row] for row in kept]), world.draw(world.means, 5)[0]
    assert edited.classes == fresh.classes
    pd.testing.assert_frame_equal(edited.predict(batch), fresh.predict(batch))
    assert edited.estimate["auroc"] == fresh.estimate["auroc"] != detector.estimate["auroc"]
    assert [event.action for event in edited.info.history] == ["fit", "edit"]
    assert all(words in edited.changes for words in ("Merged maker01/model01-1", "Removed 1", "Forgot 5"))


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({}, "change nothing"),
        ({"remove": "model1-1"}, "Did you mean 'model01-1'"),
        ({"keep": ["model01-1"]}, "needs two"),
        ({"rename": {"maker01": " "}}, "empty name"),
        ({"forget": np.ones((1, 48))}, "holds none of these"),
    ],
)
def test_an_edit_that_cannot_be_meant_is_refused(fitted, edits, message):
    assert message in faults_of(fitted[3].edit, **edits)


def test_calibrating_restores_the_rate_at_a_new_site_and_outlasts_later_changes(fitted, tmp_path):
    world, features, lineages, detector = fitted
    shift = 0.6 * world.rng.normal(size=48).astype(np.float32)
    (there, names, _), fresh = world.draw(world.known, 40), world.draw(world.known, 150)[0] + shift
    assert (before := accepted(detector, fresh)) < 0.9
    new = detector.calibrate(np.concatenate([there + shift, features[:7]]), [*names, *lineages[:7]])
    assert "learnt from them: 7 pictures" in new.changes
    assert float(new.changes.partition("It accepted ")[2][:4]) == pytest.approx(100 * before, abs=5)
    caught = 1 - accepted(new, world.draw(world.siblings, 100)[0] + shift)
    assert new.estimate["caught"] == pytest.approx(caught, abs=0.15)
    later = Detector.load(new.save(tmp_path / "d")).edit(rename={"maker01": "Acme"})
    later = later.add(*world.draw(world.orphans[:1], 20)[:2])
    assert [accepted(new, fresh), accepted(later, fresh)] == pytest.approx([0.95, 0.95], abs=0.025)
    assert "gone wrong" not in new.changes
    assert "names have gone wrong" in detector.calibrate(there + 5 * shift, names).changes
    assert "Only 0 of the 30" in faults_of(detector.calibrate, features[:30], lineages[:30])


def test_the_commands_edit_calibrate_and_explain(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    colours = {"red": (200, 60, 60), "orange": (200, 130, 60), "blue": (60, 60, 200), "teal": (60, 160, 200)}
    for name, colour in colours.items():
        coloured(tmp_path / "photos" / name, "{n}.png", colour, 12)
        coloured(tmp_path / "site" / name, "{n}.png", np.add(colour, 4), 12)
    coloured(tmp_path / "site/green", "{n}.png", (60, 200, 60), 20)
    finegrain.fit("photos", "first", effort="quick", set=TINY)
    table = finegrain.predict(
        "first", ["photos/red/3.png", write(tmp_path / "bad.png", "")], skip_broken=True, explain=True
    )
    assert (table.example_1.tolist(), table.example_3[0][:4]) == (["red/3.png", ""], "red/")

    code, printed = cli("calibrate", "first", "site")
    assert (code, "New class green: 20 pictures, 100% caught" in printed, "Nothing is written" in printed) == (
        0,
        1,
        1,
    )
    assert cli("calibrate", "first", "site", "--out", "second", "--accept", 0.9)[0] == 0
    assert "calibrated on" in (tmp_path / "second/card.html").read_text()

    shutil.rmtree("photos")
    (
        write(tmp_path / "here.txt", "Red\r\n\r\nblue\r\nteal\r\nmauve\r\n"),
        write(tmp_path / "wrong.csv", "path\nred/3.png\n"),
    )
    code, printed = cli(
        "edit", "first", "--out", "third", "--keep", "here.txt", "--forget", "wrong.csv", "--rename", "teal=cyan"
    )
    assert (code, "'mauve'" in printed) == (0, True), printed
    third = Detector.load("third")
    assert (third.classes, third.estimate["pictures"]) == ([("blue",), ("cyan",), ("red",)], 35)


def test_renaming_takes_a_mapping(fitted):
    assert "new names by the old" in faults_of(fitted[-1].edit, rename=["model01-1=other"])
