"""Labels, features and pictures in the forms that programs really pass."""

import io
import os
import pickle
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from builders import TINY, coloured, faults_of, write
from PIL import Image

import finegrain
from finegrain import Detector

pytestmark = pytest.mark.xdist_group("given")
RED, GREEN, BLUE, GREY = (200, 40, 40), (40, 200, 40), (40, 40, 200), (120, 120, 120)


def rows(kind, count):
    return np.random.default_rng([kind, count]).normal(size=(count, 8)) + 6 * np.eye(8)[kind]


FEATURES, IDS = np.concatenate([rows(kind, 30) for kind in range(3)]), np.repeat([101, 102, 103], 30)


@pytest.fixture(scope="module")
def of_features():
    return Detector.fit(torch.tensor(FEATURES), torch.tensor(IDS))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    for name, colour in {"bird/robin": RED, "bird/finch": GREEN, "fish/cod": BLUE}.items():
        coloured(folder / "photos" / name, "burst{n}_0.png", colour, 20)
    options = {"levels": "group,kind", "group": r"(burst\d+)_", "effort": "quick", "set": TINY}
    finegrain.fit(folder / "photos", folder / "detector", **options)
    return folder


@pytest.mark.parametrize(
    "labels", [torch.tensor([101] * 10), pd.Series([101] * 10 + [None]).dropna(), np.full((10, 1), 101.0), ["101"] * 10]
)
def test_a_class_id_is_one_class_in_every_type(of_features, labels):
    assert of_features.add(rows(0, 10), labels).classes == [("101",), ("102",), ("103",)]


def test_a_gap_in_a_column_of_names_is_irrelevant(of_features):
    labels = pd.Series(["newt"] * 6 + [None] * 6)
    assert "Irrelevant: 6" in of_features.add(np.concatenate([rows(4, 6), rows(5, 6)]), labels).changes


def test_spellings_of_one_name_are_one_class(caplog):
    assert len(Detector.fit(FEATURES, ["Robin", "robin"] * 15 + ["finch"] * 30 + ["cod"] * 30).classes) == 3
    assert "robin = Robin" in caplog.text


def test_features_come_as_a_column_of_vectors_or_as_named_columns(of_features, tmp_path):
    expected = of_features.predict(FEATURES)
    assert of_features.predict(pd.Series(list(FEATURES))).equals(expected)
    table = pd.DataFrame(FEATURES, columns=list("hgfedcba"))
    detector = Detector.load(Detector.fit(table, IDS).save(tmp_path / "named"))
    assert detector.predict(table.sort_index(axis=1)).label.equals(expected.label)
    assert "lacks 'a'" in faults_of(detector.predict, table.rename(columns={"a": "z"}))


def test_a_grey_array_and_an_open_file_are_one_picture_each(folder):
    detector, path = Detector.load(folder / "detector"), folder / "photos/bird/robin/burst0_0.png"
    grey = np.random.default_rng(0).integers(256, size=(48, 128), dtype=np.uint8)
    assert detector.predict(grey).equals(detector.predict(Image.fromarray(grey)))
    assert len(detector.predict([grey, grey])) == 2
    assert detector.predict(io.BytesIO(path.read_bytes())).nearest.tolist() == ["robin"]


@pytest.mark.parametrize("suffix", ["png", "ppm"])
def test_deep_colours_get_one_verdict_as_a_path_and_as_an_image(tmp_path, suffix):
    rng, paths = np.random.default_rng(0), [str(tmp_path / f"{number}.{suffix}") for number in range(16)]
    for number, path in enumerate(paths):
        cv2.imwrite(path, (16 * rng.normal((RED, BLUE)[number % 2], 25, (16, 16, 3)).clip(0, 255)).astype("uint16"))
    detector = Detector.fit(paths, ["a", "b"] * 8, effort="quick", set=TINY)
    assert detector.encoder.reading.value_range[1] > 3000
    assert detector.predict(list(map(Image.open, paths))).novelty.equals(detector.predict(paths).novelty)


def test_bursts_of_one_name_in_several_folders_draw_a_warning(folder, tmp_path, caplog):
    coloured(tmp_path / "north", "burst1_{n}.png", RED, 3), coloured(tmp_path / "south", "burst1_{n}.png", BLUE, 3)
    predict = partial(finegrain.predict, folder / "detector", tmp_path)
    assert predict(group_by=r"([^/]+/burst\d+)_").nearest.tolist() == ["robin", "cod"]
    assert not caplog.text
    assert (len(predict(group_by=r"(burst\d+)_")), "'burst1' lie in several folders" in caplog.text) == (1, True)


def test_add_reads_folders_as_training_does(folder, tmp_path):
    for place, colour in {"train/robin": RED, "val/robin": RED, "Irrelevant/hands": GREY}.items():
        coloured(tmp_path / "sorted" / place, "{n}.png", colour, 4)
    bigger = finegrain.add(folder / "detector", tmp_path / "sorted", tmp_path / "bigger")
    assert len(bigger.classes) == 3
    assert all(words in bigger.changes for words in ("More of bird/robin: 8", "Irrelevant: 4"))


def test_add_reads_a_table_as_training_does_and_keeps_the_group_pattern(folder, tmp_path):
    for burst in range(3):
        coloured(tmp_path / "new", f"he\u0301ron burst9{burst}_{{n}}.png", (200, 200, 40 * burst), 4)
    paths = [f"new/h\u00e9ron burst9{burst}_{n}.png" for burst in range(3) for n in range(4)]
    paths += coloured(tmp_path / "new", "{n}.png", GREY, 4)
    table = pd.DataFrame({"path": paths, "group": "bird", "kind": "heron", "irrelevant": [None] * 12 + [1] * 4})
    table.to_csv(tmp_path / "labels.csv", index=False)
    changes = finegrain.add(folder / "detector", tmp_path / "labels.csv", tmp_path / "bigger").changes
    assert all(words in changes for words in ("bird/heron: 12 pictures. With 3 different", "Irrelevant: 4"))
    write(tmp_path / "odd.csv", f"path,kind,irrelevant\n{paths[0]},robin,maybe\n")
    assert "odd.csv:2: irrelevant is 'maybe'" in faults_of(
        finegrain.add, folder / "detector", tmp_path / "odd.csv", tmp_path / "other"
    )


def test_a_detector_in_int8_pickles_after_a_prediction(folder, monkeypatch):
    monkeypatch.setattr("finegrain.models.backbones.int8.HAS_GRAPH", False)
    paths = sorted(folder.glob("photos/*/*/burst1*"))
    detector = Detector.fit(
        paths, [p.parent.name for p in paths], effort="quick", set=TINY | {"model.inference": "int8"}
    )
    first = detector.predict(paths[0])
    assert pickle.loads(pickle.dumps(detector)).predict(paths[0]).equals(first)


def test_a_cache_that_cannot_be_written_is_named(folder, monkeypatch):
    monkeypatch.setenv("FINEGRAIN_CACHE", os.path.join(os.devnull, "cache"))
    assert "FINEGRAIN_CACHE" in faults_of(finegrain.predict, folder / "detector", folder / "photos")


def test_predicting_loads_nothing_that_only_training_needs(folder):
    code = f"import sys, finegrain; finegrain.Detector.load(r'{folder}/detector').predict(r'{folder}/photos'); "
    code += "print({'accelerate', 'albumentations', 'cv2', 'finegrain.training', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
