"""Boxes in whole frames: every format in, and every format out."""

import json

import box_files
import numpy as np
import pandas as pd
import pytest
from box_files import HEIGHT, WIDTH
from builders import ROOT, TINY, faults_of, picture, write
from PIL import ExifTags, Image, ImageFile, ImageOps

import finegrain
from finegrain import Detector
from finegrain.data.boxes.cropping import Cropping, cut_out
from finegrain.data.boxes.placing import open_boxes

pytestmark = pytest.mark.xdist_group("boxes")
COLOURS = {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200), "grey": (130, 130, 130)}
EXTENT = ["left", "top", "width", "height"]
DATA = ROOT.parent / "shared/data"


def write_frames(folder, count):
    """Each has a noisy patch of every colour. The boxes come class by class, and not frame by frame."""
    rng, boxes = np.random.default_rng(count), []
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = np.array(picture(size=(WIDTH, HEIGHT), seed=number))
        for place, name in enumerate(rng.permutation(list(COLOURS)).tolist()):
            x, y, w, h = 50 * place + int(rng.integers(8)), *rng.integers([0, 30, 15], [70, 42, 29]).tolist()
            pixels[y : y + h, x : x + w] = rng.normal(rng.normal(COLOURS[name], 12), 30, (h, w, 3)).clip(0, 255)
            boxes.append((f"f.{number}.png", name, [x, y, w, h]))
        Image.fromarray(pixels).save(folder / f"f.{number}.png")
    return sorted(boxes, key=lambda box: box[1])


def fit(frames, out, **options):
    return finegrain.fit(frames, out, effort="quick", set=TINY, **options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    labels = box_files.coco(folder, write_frames(folder / "train", 24))
    fit(folder / "train", folder / "detector", boxes=labels, categories="red,green,blue")
    return folder, write_frames(folder / "frames", 6)


def crops_of(folder, boxes):
    return [Image.open(folder / "frames" / frame).crop((x, y, x + w, y + h)) for frame, _, (x, y, w, h) in boxes]


@pytest.mark.parametrize("writer", box_files.EVERY)
def test_a_box_gets_the_verdict_of_its_crop_in_every_format(world, tmp_path, writer):
    folder, boxes = world
    table = finegrain.predict(folder / "detector", folder / "frames", boxes=writer(tmp_path, boxes))
    in_order = (
        boxes if writer.__name__.endswith(("coco", "results", "traps", "table")) else sorted(boxes, key=lambda b: b[0])
    )
    if writer in (box_files.megadetector, box_files.speciesnet):
        in_order = sorted(boxes, key=lambda box: [frame for frame, _, _ in boxes].index(box[0]))
    expected = Detector.load(folder / "detector").predict(crops_of(folder, in_order))
    assert table[EXTENT].to_numpy().tolist() == [box for _, _, box in in_order]
    assert list(table)[:17] == [*expected.columns[:13], *EXTENT]
    pd.testing.assert_frame_equal(table[list(expected)[1:]], expected.iloc[:, 1:], atol=1e-3, rtol=1e-3)
    assert set(table.label[table.verdict == "known"]) == {"red", "green", "blue"}


@pytest.mark.parametrize("writer", box_files.LABELLED)
def test_init_knows_each_labelled_format_and_a_frame_stays_in_one_partition(world, tmp_path, writer):
    folder, boxes = world
    hierarchy, _ = finegrain.init(folder / "frames", tmp_path / "mine", boxes=writer(tmp_path, boxes))
    write(
        hierarchy,
        hierarchy.read_text()
        .replace("holdout:\n  class: {sample: 1}", "")
        .replace("holdout:\n  Label: {sample: 1}", ""),
    )
    manifest = finegrain.split(hierarchy, tmp_path / "split").manifest
    assert sorted(lineage[-1] for lineage in manifest.lineage) == [name for _, name, _ in boxes]
    assert manifest.groupby("path").set.nunique().max() == 1


def test_a_dataset_given_in_place_of_labels_is_read_as_boxes_and_never_as_whole_frames(world, tmp_path, cli):
    folder, boxes = world
    box_files.yolo(tmp_path / "set", write_frames(tmp_path / "set/images", 6))
    assert cli("init", tmp_path / "set/data.yaml", "--out", tmp_path / "mine")[0] == 0
    assert "kind: boxes" in (tmp_path / "mine/hierarchy.yaml").read_text()
    rows = [(folder / "frames" / frame, name, *box) for frame, name, box in boxes]
    pd.DataFrame(rows, columns=["path", "class", *EXTENT]).to_csv(tmp_path / "labels.csv", index=False)
    expected = Detector.load(folder / "detector").embed(crops_of(folder, boxes))
    for number, labels in enumerate([[tmp_path / "set"], [tmp_path / "labels.csv"]]):
        code, printed = cli("add", folder / "detector", *labels, "--out", tmp_path / f"new{number}")
        assert (code, "New class grey: 6 picture" in printed) == (0, True), printed
        added = Detector.load(tmp_path / f"new{number}").examples.features[-len(boxes) :].numpy()
        assert np.sort(added, axis=0) == pytest.approx(np.sort(expected, axis=0), abs=1e-4)
    code, printed = cli("predict", folder / "detector", tmp_path / "labels.csv", "--out", tmp_path / "v.csv")
    assert (code, "--boxes" in printed) == (2, True)
    code, printed = cli("calibrate", folder / "detector", folder / "train", "--boxes", folder / "instances.json")
    assert "learnt" in printed


def test_the_detector_crops_as_it_was_trained_and_decodes_a_frame_once(world, tmp_path, monkeypatch):
    folder, boxes = world
    loads, load = [], ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: (loads.extend(image.tile[:1]), load(image))[1])
    labels = box_files.coco(tmp_path, boxes)
    fit(folder / "frames", tmp_path / "wide", boxes=labels, margin=0.2, square=True, thumbnails=False)
    detector = Detector.load(tmp_path / "wide")
    stored = detector.examples.labelled
    frames = [folder / "frames" / frame for frame, _, _ in boxes]
    again = detector.predict(frames, boxes=[[box] for _, _, box in boxes], explain=True)
    assert again.example_1.tolist() == stored.table.id.tolist()
    assert again.novelty.to_numpy() == pytest.approx(detector.predict(stored.features).novelty.to_numpy(), abs=1e-2)
    loads.clear()
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "empty cache"))
    finegrain.predict(tmp_path / "wide", folder / "frames", boxes=labels)
    assert len(loads) == 6


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize("winding", [1, -1])
def test_an_oriented_box_is_turned_level_whatever_the_order_of_its_corners(start, winding):
    ship, sea = picture(size=(80, 24), seed=1), Image.new("RGB", (200, 200))
    sea.paste(ship, (60, 88))
    turned = sea.rotate(-30, Image.Resampling.BICUBIC)
    corners = 100 + 100j + np.array([-40 - 12j, 40 - 12j, 40 + 12j, -40 + 12j]) * np.exp(np.radians(30) * 1j)
    box = tuple(round(part) for corner in np.roll(corners, start)[::winding] for part in (corner.real, corner.imag))
    (crop,) = cut_out(turned, [box], lambda image: np.asarray(image.resize(ship.size), float), Cropping(turn=True))
    assert np.abs(crop - np.asarray(ship))[3:-3, 3:-3].mean() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_refer_to_the_upright_picture_but_megadetector_applies_no_mirror(world, tmp_path, orientation):
    detector, exif = Detector.load(world[0] / "detector"), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture(size=(WIDTH, HEIGHT), seed=3).save(file := tmp_path / "a.jpg", exif=exif, quality=98)
    upright = ImageOps.exif_transpose(Image.open(file))
    found = detector.predict(file, boxes=[[(10, 20, 50, 40)]]).novelty[0]
    assert found == pytest.approx(detector.predict(upright.crop((10, 20, 60, 60))).novelty[0])

    seen = upright if orientation in (1, 3, 6, 8) else Image.fromarray(np.asarray(Image.open(file)))
    bbox = [10 / seen.width, 20 / seen.height, 50 / seen.width, 40 / seen.height]
    images = [{"file": "a.jpg", "detections": [{"category": "1", "conf": 1.0, "bbox": bbox}]}]
    (placed,) = open_boxes(write(tmp_path / "md.json", {"images": images}), [file]).boxes
    assert np.sum(upright.crop(placed.box)) == np.sum(seen.crop((10, 20, 60, 60)))


def test_odd_boxes_get_their_own_rows_and_are_counted(world, tmp_path, cli):
    folder, _ = world
    odd = [("f.0.png", "red", [180, -9, 50, 30]), ("f.0.png", "red", [5, 5, 0, 9]), ("gone.png", "red", [1, 1, 9, 9])]
    arguments = "predict", folder / "detector", folder / "frames", "--out", tmp_path / "v.csv", "--boxes"
    code, printed = cli(*arguments, labels := box_files.coco(tmp_path, odd))
    table = pd.read_csv(tmp_path / "v.csv")
    assert (code, table[EXTENT].iloc[0].tolist(), table.verdict.notna().tolist()) == (0, [180, 0, 20, 21], [1, 0, 0])
    assert "no area" in table.error[1] and "not among the pictures" in table.error[2]
    assert "5 frames have no boxes" in printed and "1 box has no frame" in printed
    code, printed = cli(*arguments, write(labels, labels.read_text().replace(f'"width": {WIDTH}', '"width": 640')))
    assert (code, "640x120, but it is 200x120" in printed) == (2, True)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"f.0.txt": "0 .1 .1 .3"}, "f.0.txt:1: 4 numbers make no YOLO box"),
        ({"f.0.txt": "\n0 50 50 20 20"}, "f.0.txt:2: YOLO has fractions"),
        ({"f.0.txt": "0 .5 .5 nan .2"}, "no coordinates"),
        ({"f.0.txt": "2 .5 .5 .2 .2", "classes.txt": "a\nb"}, "names no class 2"),
        ({"f.0.txt": "", "f.0.xml": "<annotation/>"}, "ambiguous"),
        ({"f.0.xml": "<annotation><object><name>a</name></object></annotation>"}, "object 1: this is not valid Pascal"),
        ({"a.json": '{"images": [], "annotations": [{"image_id": 1}], "categories": []}'}, "annotation 1"),
        ({"a.json": '{"images": ['}, "not valid JSON"),
        ({"a.csv": "path,cx,cy,w,h\nf.0.png,1,2,3,4"}, "Centres are not read"),
        ({"other.txt": "0 .5 .5 .2 .2"}, "none of its frames"),
    ],
)
def test_a_bad_box_file_is_named_with_its_place(world, tmp_path, files, words):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert words in faults_of(open_boxes, tmp_path, [world[0] / "frames"])


def test_frames_of_one_name_at_two_sites_are_never_mixed_up(tmp_path):
    for name in ("north/1.jpg", "south/1.jpg", "south/2.jpg"):
        picture(tmp_path / "frames" / name, (WIDTH, HEIGHT))
    boxes = [(name, "fox", [1, 1, 9, 9]) for name in ("north/1.jpg", "north/2.jpg", "south/1.jpg")]
    labels = box_files.coco(tmp_path, boxes)
    for frames, found in {"frames": ["north", None, "south"], "frames/south": [None, None, "south"]}.items():
        assert [box.path and box.path.parent.name for box in open_boxes(labels, [tmp_path / frames]).boxes] == found
    assert "ambiguous" in faults_of(
        open_boxes, box_files.coco(tmp_path, [("1.jpg", *boxes[0][1:])]), [tmp_path / "frames"]
    )


def check_megadetector(data):
    """The rules of its validator, and of Timelapse."""
    assert float(data["info"]["format_version"]) >= 1.3
    names = data["classification_categories"]
    assert names.keys() == data["classification_category_descriptions"].keys() and all(map(str.isdecimal, names))
    assert names[min(names)] not in data["detection_categories"].values() and {"novel", "foreign"} <= {*names.values()}
    for image in data["images"]:
        assert isinstance(image["file"], str) and (image["detections"] is None) == bool(image.get("failure"))
        for detection in image["detections"] or []:
            assert detection["category"] in data["detection_categories"] and isinstance(detection["conf"], float)
            assert all(number in names and 0.03 < score <= 1 for number, score in detection.get("classifications", []))


def test_megadetector_json_keeps_all_that_came_in_and_passes_other_boxes_through(world, tmp_path):
    folder, boxes = world
    given = json.loads((file := box_files.megadetector(tmp_path, boxes)).read_text())
    first = given["images"][0]
    first |= {"temperature": 7}
    first["detections"][0] |= {"category": "2"}
    first["detections"][1] |= {"conf": 0.01}
    given["images"] += [{"file": "bad.jpg", "failure": "no", "detections": None}, {"file": "e.jpg", "detections": []}]
    options = {"boxes": write(file, given), "categories": "Animal", "min_confidence": 0.2}
    for _ in range(2):
        table = finegrain.predict(folder / "detector", folder / "frames", tmp_path / "out.json", **options)
    check_megadetector(data := json.loads((tmp_path / "out.json").read_text()))
    detections = [detection for image in data["images"] for detection in image["detections"] or []]
    named = [data["classification_categories"][d["classifications"].pop(0)[0]] for d in detections[2:]]
    assert named == table.label.where(table.verdict == "known", table.verdict)[2:].tolist()
    assert table.verdict[:2].tolist() == table.error[:2].tolist() == ["", ""]
    for detection in detections[2:]:
        del detection["finegrain"]
    assert data["images"] == given["images"]
    assert "are read from this file" in faults_of(
        finegrain.predict, folder / "detector", folder / "frames", file, **options
    )


@pytest.mark.parametrize("writer", [box_files.camera_traps, box_files.dota, box_files.speciesnet, None])
def test_results_in_each_format_give_back_the_boxes_and_their_verdicts(world, tmp_path, writer):
    from pycocotools.coco import COCO

    folder, boxes = world
    given = folder / "detector", folder / "frames"
    for name in ("megadetector", "coco", "label-studio"):
        options = {
            "boxes": writer and writer(tmp_path / "in", boxes),
            "draw": tmp_path / "drawn" if name == "coco" else None,
        }
        table = finegrain.predict(*given, tmp_path / f"{name}.json", format=name, **options)
    names = table.label.where(table.verdict == "known", table.verdict)
    expected = sorted(zip(table[EXTENT].to_numpy().tolist(), names, strict=True))

    coco = COCO(tmp_path / "coco.json")
    assert sorted((a["bbox"], coco.cats[a["category_id"]]["name"]) for a in coco.anns.values()) == expected
    check_megadetector(json.loads((tmp_path / "megadetector.json").read_text()))
    again = open_boxes(tmp_path / "megadetector.json", [folder / "frames"]).boxes
    assert sorted([b.box[0], b.box[1], b.box[2] - b.box[0], b.box[3] - b.box[1]] for b in again) == [
        b for b, _ in expected
    ]
    tasks = json.loads((tmp_path / "label-studio.json").read_text())
    values = [region["value"] for task in tasks for region in task["predictions"][0]["result"]]
    sides = {"x": WIDTH, "y": HEIGHT, "width": WIDTH, "height": HEIGHT}
    assert (
        sorted(([round(v[k] * side / 100) for k, side in sides.items()], *v["rectanglelabels"]) for v in values)
        == expected
    )
    assert sorted(path.name for path in (tmp_path / "drawn").glob("f*")) == [f"f.{n}.jpg" for n in range(6)]
    assert "apart from them" in faults_of(finegrain.predict, *given, draw=folder / "frames")


def test_a_scene_beyond_pillows_limit_is_judged(world, tmp_path):
    folder, boxes = world
    (crop,), scene = crops_of(folder, boxes[:1]), Image.new("1", (20_000, 20_000))
    scene.paste(crop := crop.convert("1"), (19_000, 19_500))
    scene.save(tmp_path / "scene.tif", compression="packbits")
    detector, limit = Detector.load(folder / "detector"), Image.MAX_IMAGE_PIXELS
    found = detector.predict(tmp_path / "scene.tif", boxes=[[(19_000, 19_500, *crop.size)]])
    assert (found.novelty[0], limit) == (pytest.approx(detector.predict(crop).novelty[0]), Image.MAX_IMAGE_PIXELS)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the real data")
def test_the_real_files_give_their_documented_counts():
    aquarium, cells = (open_boxes(DATA / name, [DATA / name]).boxes for name in ("aquarium", "bccd"))
    assert (len(aquarium), len({box.annotation.names for box in aquarium}), len(cells)) == (1493, 7, 1085)
    assert [box.path.stem[-5:] for box in cells if box.error] == ["00338", "00343"]
    assert {box.path.parts[-3] for box in open_boxes(DATA / "aquarium/data.yaml", [DATA / "aquarium/test"]).boxes} == {
        "test"
    }


def test_a_card_with_no_wanted_box_gives_whole_results(world, tmp_path, cli):
    folder, boxes = world
    rows = [(frame, *box, 0.3) for frame, _, box in boxes]
    pd.DataFrame(rows, columns=["path", *EXTENT, "confidence"]).to_csv(tmp_path / "b.csv", index=False)
    given = folder / "detector", folder / "frames", "--boxes", tmp_path / "b.csv", "--min-confidence", "0.5"
    for kind in ("csv", "megadetector", "coco", "label-studio"):
        code, printed = cli("predict", *given, "--format", kind, "--out", tmp_path / kind, "--draw", tmp_path / "drawn")
        assert (code, "24 passed over" in printed, "NaN" in (tmp_path / kind).read_text()) == (0, True, False)
    code, printed = cli("discover", *given, "--out", tmp_path / "review")
    assert (code, "24 passed over" in printed) == (0, True)


def test_a_table_marks_boxes_as_irrelevant(tmp_path):
    boxes = write_frames(tmp_path / "frames", 12)
    rows = [(frame, *box, name, "Yes" if name == "grey" else "") for frame, name, box in boxes]
    pd.DataFrame(rows, columns=["path", *EXTENT, "label", "Irrelevant"]).to_csv(tmp_path / "b.csv", index=False)
    assert fit(tmp_path / "frames", tmp_path / "d", boxes=tmp_path / "b.csv").classes == [
        ("blue",),
        ("green",),
        ("red",),
    ]
