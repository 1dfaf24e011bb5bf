"""The one reader learns no class that is none, trusts no machine's guess, and cuts every box where it lies."""

import cv2
import numpy as np
import pandas as pd
import pytest
from builders import TINY, coloured, faults_of, picture, write
from PIL import Image

import finegrain
from finegrain.data.labels import LabelOptions, find_labels

SPECIES = ["fox", "deer", "boar"]
COLOURS = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]
BOX = (20, 10, 60, 40)


def records_of(path, **options):
    return [record for record in find_labels(path, LabelOptions(**options)).records if not record.dropped]


def classes_of(path, **options):
    return sorted({"/".join(record.lineage) for record in records_of(path, **options)})


def table(folder, **columns):
    """36 rows. Each column is a function of the row's number."""
    for number in range(36):
        picture(folder / f"{number}.png", (8, 8))
    rows = pd.DataFrame({"path": [f"{n}.png" for n in range(36)]} | {k: map(f, range(36)) for k, f in columns.items()})
    rows.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def species(number):
    return SPECIES[number % 3]


@pytest.mark.parametrize(
    "columns",
    [
        {name: lambda n, name=name: int(species(n) == name) for name in SPECIES},
        {"species": species, "track": lambda n: n % 12},
        {"species": species, "Video Name": lambda n: f"clip_{n % 12}"},
        {"annotation_person_name": lambda n: "AB"[n % 3 // 2], "annotation_category": species},
        {"species": lambda n: species(n) if n > 5 else "NA"},
        {"species": lambda n: species(n) if n else "Fox."},
        {
            "species": lambda n: species(n) if n > 8 else "wolf",
            "status": lambda n: "validated" if n > 8 else "predicted",
        },
        {"species": lambda n: species(n) if n > 8 else "wolf", "human_verified": lambda n: n > 8},
        {"species": species, "predicted_label": lambda n: species(n // 2)},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_a_table_gives_its_classes_and_nothing_else(tmp_path, columns):
    assert classes_of(table(tmp_path, **columns)) == sorted(SPECIES)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"species": species, "run_of": lambda n: n % 12}, "--levels species --group run_of"),
        ({"colour": species, "shape": lambda n: "xy"[n % 2]}, "--levels colour"),
        ({"station": species}, "--levels station"),
        ({"a": lambda n: n % 2, "b": lambda n: int(n % 3 > 0)}, "0 and 1 for each class"),
        (
            {"genus": lambda n: ("Meles", "Vulpes", "Vulpis")[n % 2 + (n == 1)], "species": lambda n: "wxyz"[n % 4]},
            "also under",
        ),
    ],
)
def test_a_table_with_two_readings_is_refused_with_the_flags(tmp_path, columns, words):
    assert words in faults_of(classes_of, table(tmp_path, **columns))


def test_a_column_of_tracks_keeps_their_pictures_together(tmp_path):
    assert len({record.group for record in records_of(table(tmp_path, species=species, track=lambda n: n % 12))}) == 12


def test_ecotaxa_and_timelapse_tables_are_read(tmp_path):
    rows = ["img_file_name\tobject_id\tobject_annotation_category", "[t]\t[t]\t[t]"]
    rows += [f"{n}.png\to{n}\t{species(n)}" for n in range(36)]
    table(tmp_path)
    assert classes_of(write(tmp_path / "ecotaxa.tsv", "\n".join(rows))) == sorted(SPECIES)
    rows = ["File,RelativePath,Species"]
    for number in range(12):
        picture(tmp_path / f"t/S{number // 6}/Card/IMG_{number % 6}.JPG")
        rows.append(f"IMG_{number % 6}.JPG,S{number // 6}\\Card,{species(number)}")
    assert records_of(write(tmp_path / "t/data.csv", "\n".join(rows)))[7].path == "S1/Card/IMG_1.JPG"


@pytest.mark.parametrize("layout", ["Station{p}/{s}", "{s}/cam_{n}", "2024-05-0{n}/{s}", "{s}/burst{n}", "{s}"])
def test_folders_of_places_objects_and_masks_are_no_classes(tmp_path, layout):
    for number in range(9):
        picture(tmp_path / layout.format(p="ABC"[number // 3], n=number // 3, s=species(number)) / f"{number}.png")
    (tmp_path / "ground_truth/fox").mkdir(parents=True)
    Image.new("L", (8, 8)).save(tmp_path / "ground_truth/fox/0_mask.png")
    picture(tmp_path / "unsorted/1.png")
    assert classes_of(tmp_path) == sorted(SPECIES)


def test_repeated_folder_names_need_a_flag_which_init_writes_down(tmp_path):
    for number in range(60):
        picture(tmp_path / "photos" / ("north", "south")[number % 2] / species(number) / f"{number}.png")
    message = faults_of(classes_of, tmp_path / "photos")
    assert all(flag in message for flag in ("--levels level1,class", "--levels _,class", "--levels class,_"))
    assert len(classes_of(tmp_path / "photos", levels=["make", "body"])) == 6
    hierarchy, _ = finegrain.init(tmp_path / "photos", tmp_path / "mine", levels="_,species")
    assert classes_of(hierarchy) == sorted(SPECIES)


def test_a_class_may_be_called_mask(tmp_path):
    for name in ("mask", "no_mask"):
        picture(tmp_path / name / "1.png")
    assert classes_of(tmp_path) == ["mask", "no_mask"]


def frame(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100), "grey").save(path)


def coco(folder, images=({"id": 1, "file_name": "images/a.jpg"},), **place):
    frame(folder / "images/a.jpg")
    entry = {"image_id": 1, "category_id": 1, **place}
    write(folder / "result.json", {"images": images, "categories": [{"id": 1, "name": "fox"}], "annotations": [entry]})
    return folder


def extent(record):
    return min(record.box[::2]), min(record.box[1::2]), max(record.box[::2]), max(record.box[1::2])


@pytest.mark.parametrize(
    "place",
    [
        {"bbox": [20, 10, 40, 30]},
        {"bbox": [0.1, 0.1, 0.2, 0.3]},
        {"bbox": [20, 10, 60, 40], "bbox_mode": 0},
        {"bbox": [25, 5, 30, 40], "attributes": {"rotation": 90}},
        {"bbox_relative": [0.1, 0.1, 0.2, 0.3]},
        {"rbox": [40, 25, 40, 30, 0], "poly": [20, 10, 60, 10, 60, 40, 20, 40]},
        {"segmentation": [[20, 10, 60, 20, 30, 40]]},
    ],
    ids=str,
)
def test_a_coco_export_is_cut_where_its_box_lies(tmp_path, place):
    assert list(map(extent, records_of(coco(tmp_path, **place)))) == [BOX]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"segmentation": {"counts": "abc", "size": [100, 200]}}, "no `bbox`"),
        ({"bbox": [20, 10, 40, 30], "angle": 1}, "degrees or radians"),
        ({"bbox": [0.9, 0.5, 0.4, 0.3]}, "centres"),
        (
            {"bbox": [20, 10, 40, 30], "images": [{"id": n, "file_name": "a.jpg"} for n in (1, 2)]},
            "share the file_name",
        ),
    ],
)
def test_a_coco_box_that_cannot_be_placed_is_refused(tmp_path, keys, words):
    assert words in faults_of(records_of, coco(tmp_path, **keys))


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("0.1 0.2 0.2 0.1 0.3 0.2 0.3 0.4 0.2 0.35 0.1 0.4", ""),
        ("0.1 0.1 0.3 0.2 0.2 0.4", ""),
        ("0.2 0.25 0.2 0.3 0.12 0.15 0.28 0.35", "kpt_shape: [2, 2]"),
        ("0.2 0.25 0.2 0.3 0.12 0.15 2 0.28 0.35 2", ""),
    ],
)
def test_yolo_polygons_and_poses_give_their_box_and_predictions_beside_them_are_ignored(tmp_path, line, more):
    frame(tmp_path / "birds/images/train/a.jpg"), write(tmp_path / "birds/labels/train/a.txt", f"0 {line}")
    frame(tmp_path / "birds/runs/b.jpg"), write(tmp_path / "birds/runs/labels/b.txt", "0 0.5 0.5 0.2 0.2")
    data = write(tmp_path / "configs/x.yaml", f"path: ../birds\ntrain: images/train\nnames: [fox]\n{more}")
    assert list(map(extent, records_of(data))) == [BOX]


def test_each_yolo_folder_has_its_own_names_and_a_list_of_pictures_holds_no_boxes(tmp_path):
    for folder, names in {"may": "bee\nwasp", "june": "wasp\nbee"}.items():
        frame(tmp_path / folder / "a.jpg"), write(tmp_path / folder / "a.txt", "0 0.5 0.5 0.2 0.2")
        write(tmp_path / folder / "classes.txt", names)
    write(tmp_path / "train.txt", "data/may/a.jpg\n"), write(tmp_path / "obj.data", "")
    assert {record.path: record.lineage for record in records_of(tmp_path)} == {
        "may/a.jpg": ("bee",),
        "june/a.jpg": ("wasp",),
    }


def test_vocdevkit_takes_the_photograph_and_not_its_masks(tmp_path):
    frame(tmp_path / "VOC/JPEGImages/1.jpg"), frame(tmp_path / "VOC/SegmentationClass/1.png")
    corners = "<xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>40</ymax>"
    write(
        tmp_path / "VOC/Annotations/1.xml",
        f"<annotation><object><name>a</name><bndbox>{corners}</bndbox></object></annotation>",
    )
    assert [(record.path, record.box) for record in records_of(tmp_path)] == [("VOC/JPEGImages/1.jpg", BOX)]


def test_speciesnet_teaches_only_a_species_and_only_its_first_box(tmp_path):
    answers = ["1;m;o;f;g;hemionus;mule deer", "2;m;o;f;g;;odocoileus species", "3;m;;;;;mammal", "4;;;;;;blank"]
    boxes = [{"category": "1", "conf": 0.9, "bbox": [left, 0.1, 0.2, 0.3]} for left in (0.1, 0.6)]
    for number in range(4):
        frame(tmp_path / f"{number}.jpg")
    entries = [{"filepath": f"{n}.jpg", "detections": boxes, "prediction": name} for n, name in enumerate(answers)]
    found = records_of(write(tmp_path / "p.json", {"predictions": entries}))
    assert [(record.lineage, record.box) for record in found] == [(("mule deer",), BOX)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("reader")
    for name, colour in zip(SPECIES, COLOURS, strict=True):
        coloured(root / "photos/animal" / name, "{n}.png", colour, 150, spread=8)
        coloured(root / "new", f"{name}{{n}}.png", colour, 3, spread=8)
    for number in range(30):  # Wrong labels.
        (root / f"photos/animal/{species(number)}/{number}.png").rename(
            root / f"photos/animal/{species(number + 1)}/w{number}.png"
        )
    finegrain.fit(root / "photos", root / "detector", effort="quick", set=TINY)
    return root


@pytest.mark.xdist_group("reader")
def test_every_doubtful_label_is_in_a_table_that_add_takes_without_the_pictures(folder, tmp_path):
    doubtful = pd.read_csv(folder / "detector/doubtful_labels.csv")
    card, estimate = (folder / "detector/card.html").read_text(), finegrain.Detector.load(folder / "detector").estimate
    assert len(doubtful) == len(estimate.doubtful) > 24 and doubtful.path.str.contains("/w").all()
    assert f"These are 24 of {len(doubtful)}" in card
    doubtful.assign(**{"class": doubtful.looks_like}).to_csv(tmp_path / "fixed.csv", index=False)
    fixed = finegrain.add(folder / "detector", tmp_path / "fixed.csv", tmp_path / "fixed")
    assert (f"{len(doubtful)} relabelled" in fixed.changes, fixed.estimate["pictures"]) == (True, 450)
    assert fixed.estimate.accuracy.value > estimate.accuracy.value


@pytest.mark.xdist_group("reader")
def test_add_learns_the_corrected_rows_of_predicts_table_and_no_guess(folder, tmp_path):
    verdicts = finegrain.predict(folder / "detector", folder / "new", tmp_path / "v.csv")
    verdicts.loc[0, "label"], verdicts.loc[4, "label"], verdicts["confirmed"] = "fox", "animal/wolf", ""
    verdicts.loc[8, ["verdict", "label", "answer", "lineage", "confirmed"]] = "known", "fox", "fox", "animal/fox", "yes"
    verdicts.to_excel(tmp_path / "v.xlsx", index=False)
    bigger = finegrain.add(folder / "detector", tmp_path / "v.xlsx", tmp_path / "bigger")
    again = finegrain.predict(tmp_path / "bigger", folder / "new")
    assert (bigger.estimate["pictures"], again.label[again.labelled_by == "user"].tolist()) == (
        453,
        ["fox", "wolf", "fox"],
    )


@pytest.mark.xdist_group("reader")
def test_add_refuses_a_misspelt_parent_and_takes_irrelevant_inside_a_branch(folder, tmp_path):
    coloured(tmp_path / "slip/animol/fox", "{n}.png", COLOURS[0], 2)
    assert "also under" in faults_of(finegrain.add, folder / "detector", tmp_path / "slip", tmp_path / "a")
    coloured(tmp_path / "sorted/animal/Irrelevant", "{n}.png", (120, 120, 120), 4)
    assert "Irrelevant: 4" in finegrain.add(folder / "detector", tmp_path / "sorted", tmp_path / "b").changes


@pytest.mark.xdist_group("reader")
def test_predict_takes_a_table_and_keeps_its_columns(folder):
    write(folder / "list.csv", "File;Label;depth\nnew/fox0.png;mine;3\nnew/deer1.png;;4\n".replace("Label", "label"))
    found = finegrain.predict(folder / "detector", folder / "list.csv")
    assert found[["nearest", "your_label", "depth"]].to_numpy().tolist() == [["fox", "mine", "3"], ["deer", "", "4"]]


@pytest.mark.xdist_group("reader")
def test_a_fourth_band_is_no_transparency(folder, tmp_path):
    pixels = np.asarray(Image.open(folder / "new/fox0.png"))
    cv2.imwrite(str(tmp_path / "a.tif"), np.dstack([pixels[..., ::-1], np.full((16, 16), 9, "uint8")]))
    detector = finegrain.Detector.load(folder / "detector")
    assert detector.embed(tmp_path / "a.tif") == pytest.approx(detector.embed(pixels), abs=1e-5)


@pytest.mark.parametrize(("kind", "start"), [("float32", 15), ("int32", -300)])
def test_measured_values_get_their_range(tmp_path, kind, start):
    rng = np.random.default_rng(0)
    for number in range(30):
        (place := tmp_path / "t" / species(number)).mkdir(parents=True, exist_ok=True)
        values = rng.normal(start + 30 * (number % 3), 3, (16, 16)).astype(kind)
        values[0, :4] = -9999
        Image.fromarray(values).save(place / f"{number}.tif")
    detector = finegrain.fit(tmp_path / "t", tmp_path / "d", effort="quick", set=TINY)
    assert detector.encoder.reading.value_range == pytest.approx((start - 10, start + 70), abs=6)
    assert finegrain.predict(tmp_path / "d", tmp_path / "t/deer").nearest.eq("deer").all()
