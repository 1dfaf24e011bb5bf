"""ShipRSImageNet, on files that are written here in its two layouts."""

import json
import shutil

import pytest
from builders import faults_of, sets_of, write
from stand_ins import ship_object, write_ships

import finegrain
from finegrain.data.sources.ship_rs_imagenet import NAMES, TYPES
from finegrain.data.store import stored_images
from finegrain.study.images import images_of


@pytest.fixture
def voc(tmp_path):
    return write_ships(tmp_path)


def split_of(data):
    return finegrain.split("ship-rs-imagenet", data / f"split{len(list(data.glob('split*')))}", data=data)


def pixels_of(split):
    return stored_images(images_of(split.manifest, split.sources), (8, 8)).take(range(len(split.manifest))).tolist()


def test_the_shipped_hierarchy_splits_chips_by_scene(tmp_path, voc):
    split = split_of(tmp_path)
    sets, manifest = sets_of(split), split.manifest
    assert {lineage[0] for lineage in sets["L1"]} == {"Merchant"}
    assert {lineage[1] for lineage in sets["L3"]} == {"Destroyer", "Landing"}
    assert sets["dock"] == {("Dock", "Dock", "Dock")}
    assert not any(lineage[-1].startswith("Other") for lineage in manifest.lineage)
    assert set(manifest.group[~manifest.set.isin(["train", "val"])]) == {"000009", "000010", "000011"}
    assert manifest.id.nunique() + len(split.dropped) == 12 * 50 + 2
    assert (split.dropped.reason == "scene without labelled objects").sum() == 2


def test_float_swapped_and_overhanging_boxes_give_the_same_chips(tmp_path, voc):
    clean = split_of(tmp_path)
    for scene in range(12):
        objects = (ship_object(kind, (10 * n + 9.8, 75, f"{10 * n}.0", -4.5)) for n, kind in enumerate(TYPES))
        write(voc / f"Annotations/{scene:06}.xml", f"<annotation>{''.join(objects)}</annotation>")
    messy = split_of(tmp_path)
    assert messy.manifest[["id", "set", "lineage"]].equals(clean.manifest[["id", "set", "lineage"]])
    assert pixels_of(messy) == pixels_of(clean)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "000000.xml: not plain"),
        ('<?xml version="1.0" encoding="GB2312"?><annotation/>', "000000.xml: not plain"),
        (f"<annotation>{ship_object(TYPES[2], (600, 0, 700, 9))}</annotation>", "no area inside its frame of 500x60"),
        (f"<annotation>{ship_object(TYPES[2], ('nan', 0, 9, 9))}</annotation>", "object 1: <bndbox/xmin> is missing"),
    ],
    ids=["entity", "encoding", "outside", "nan"],
)
def test_faulty_xml_is_named(tmp_path, voc, xml, message):
    write(voc / "Annotations/000000.xml", xml)
    assert message in faults_of(split_of, tmp_path)


def write_coco(folder, depth, types=TYPES):
    for partition, scenes in (("train", [*range(9), 12]), ("val", range(9, 12))):
        boxes = [(scene, n, NAMES[depth].index(kind[depth])) for scene in scenes for n, kind in enumerate(types)]
        annotations = [
            {"id": 100 * scene + n, "image_id": scene, "category_id": 7 + label, "bbox": [10.0 * n, 0, 10, 60]}
            for scene, n, label in reversed(boxes)
            if scene != 12
        ]
        content = {
            "images": [{"id": scene, "file_name": f"{scene:06}.bmp"} for scene in scenes],
            "categories": [{"id": 7 + number, "name": name.lower()} for number, name in enumerate(NAMES[depth])],
            "annotations": annotations,
        }
        write(folder / f"COCO_Format/ShipRSImageNet_bbox_{partition}_level_{depth + 1}.json", content)


def test_the_coco_layout_gives_the_split_of_the_voc_layout(tmp_path, voc, caplog):
    expected = split_of(tmp_path).fingerprint
    for part in ("Annotations", "ImageSets"):
        shutil.rmtree(voc / part)
    write_coco(voc.parent, 2)
    assert split_of(tmp_path).fingerprint == expected
    write_coco(voc.parent, 1, [("Warship", "Patrol", "EPF") if kind[-1] == "EPF" else kind for kind in TYPES])
    assert ("Warship", "Patrol", "EPF") in split_of(tmp_path).classes
    assert "unlike finegrain's table" in caplog.text

    file = voc.parent / "COCO_Format/ShipRSImageNet_bbox_val_level_3.json"
    content = json.loads(file.read_text())
    write(file, json.dumps(content).replace("nimitz", "nimits"))
    assert "Did you mean 'Nimitz'" in faults_of(split_of, tmp_path)
    del content["annotations"][0]["bbox"]
    write(file, content)
    assert "annotation 1149: not valid COCO ('bbox' is missing)" in faults_of(split_of, tmp_path)
