import gzip
import pickle

import datasets
import numpy as np
import pytest
from builders import DATA, LEAVES, TREE, faults_of, make_split, needs_data, photo_folder, picture, write
from PIL import Image

import finegrain
from finegrain.data.sources import SOURCES
from finegrain.data.sources import ship_rs_imagenet as ships
from finegrain.data.sources.imagenet_lists import CLASS_LISTS
from finegrain.data.store import stored_images
from finegrain.study.images import images_of


def pixels_of(split, size=(8, 8)):
    return stored_images(images_of(split.manifest, split.sources), size).take(range(len(split.manifest)))


def test_leaf_folders_take_their_lineage_from_the_tree(tmp_path):
    source = photo_folder(tmp_path / "photos", [leaf[-1:] for leaf in LEAVES])
    for junk in (".DS_Store", "._0.png", "Thumbs.db", ".ipynb_checkpoints/0.png"):
        write(tmp_path / "photos/a" / junk, "junk")
    split = make_split(tmp_path, source, tree=TREE)
    assert (split.classes, len(split.manifest)) == (LEAVES, 80)
    assert "it lacks 'h'" in faults_of(make_split, tmp_path, source, tree={"A": TREE["A"], "B": TREE["B"]})


def test_a_file_name_pattern_gives_groups(tmp_path):
    for leaf in "ab":
        for number in range(20):
            picture(tmp_path / "photos" / leaf / f"burst{number // 2}_{number}.png")
    source = {"kind": "folder", "root": "photos", "group_pattern": r"^(burst\d+)_"}
    manifest = make_split(tmp_path, source, levels=["class"]).manifest
    assert manifest.groupby("group").set.agg(["size", "nunique"]).to_numpy().tolist() == [[4, 1]] * 10


def test_missing_images_are_an_error_unless_skipped(tmp_path):
    photo_folder(tmp_path, [("a",), ("b",)])
    write(tmp_path / "t.csv", "path,class\n" + "".join(f"{c}\\{n}.png,{c}\n" for c in "ab" for n in range(11)))
    source = {"kind": "table", "file": "t.csv"}
    assert "10.png: the image is missing" in faults_of(make_split, tmp_path, source, levels=["class"])
    assert len(make_split(tmp_path, source | {"missing": "skip"}, levels=["class"]).dropped) == 2


@pytest.mark.parametrize("crop", ["banner", "box"])
def test_the_aircraft_banner_never_reaches_a_model(tmp_path, crop):
    data, boxes = tmp_path / "fgvc-aircraft-2013b/fgvc-aircraft-2013b/data", ""
    (data / "images").mkdir(parents=True)
    for place, part in enumerate(("train", "val", "test")):
        ids = [f"{2 * place + offset:07}" for offset in range(2)]
        for level, names in (("manufacturer", ["M D", "B"]), ("family", ["F/A-18", "7"]), ("variant", ["F/A-18", "7"])):
            write(data / f"images_{level}_{part}.txt", "".join(f"{i} {n}\n" for i, n in zip(ids, names, strict=True)))
        for key in ids:
            image = np.asarray(picture(seed=int(key), size=(400, 300))) // 3
            image[-20:] = 255
            Image.fromarray(image).save(data / "images" / f"{key}.jpg", quality=95)
            boxes += f"{key} 11 21 200 300\n"
    write(data / "images_box.txt", boxes)
    split = make_split(tmp_path, {"kind": "fgvc_aircraft", "crop": crop}, levels=[])
    assert split.classes == [("B", "7", "7"), ("M D", "F/A-18", "F/A-18")]
    assert split.manifest.id[0] == "0000000"
    assert split.manifest.box[0] == ((10, 20, 200, 300) if crop == "box" else None)
    assert max(pixels_of(split, size).max() for size in ((20, 20), (64, 64), (280, 400))) < 110


@pytest.mark.parametrize("layout", ["official", "kaggle"])
def test_celeba_rules_take_the_first_match(tmp_path, layout):
    names, root = ["Bald", "Eyeglasses", "Male"], tmp_path / "celeba"
    faces = {f"{n:06}.jpg": [1 if n >> bit & 1 else -1 for bit in range(3)] for n in range(80)}
    for number, file in enumerate(faces):
        picture(root / "img_align_celeba" / ("img_align_celeba" * (layout == "kaggle")) / file, seed=number)
    partitions = {file: [0, 0, 0, 1, 2][number // 16] for number, file in enumerate(faces)}
    if layout == "official":
        rows = "".join(f"{file}  {'  '.join(map(str, values))}\r\n" for file, values in faces.items())
        write(root / "list_attr_celeba.txt", f"202599\r\n{' '.join(names)} \r\n{rows}")
        write(root / "list_eval_partition.txt", "".join(f"{file} {part}\n" for file, part in partitions.items()))
        write(root / "identity_CelebA.txt", "".join(f"{file} {n // 8}\n" for n, file in enumerate(faces)))
    else:
        rows = "".join(f"{file},{','.join(map(str, values))}\n" for file, values in faces.items())
        write(root / "list_attr_celeba.csv", f"image_id,{','.join(names)}\n{rows}")
        write(
            root / "list_eval_partition.csv",
            "image_id,partition\n" + "".join(f"{f},{p}\n" for f, p in partitions.items()),
        )
    rules = {"who": {"Glasses": "Eyeglasses", "Male": "Male", "Else": []}, "hair": {"Hair": "not Bald", "Bald": []}}
    holdout = {"who": "Glasses", "hair": {"every": "Bald"}}
    split = make_split(tmp_path, {"kind": "celeba", "rules": rules}, levels=[], holdout=holdout)
    assert split.classes == [("Else", "Hair"), ("Male", "Hair")]
    assert split.counts().images.tolist() == ([12, 4, 4, 8, 4] if layout == "official" else [12, 4, 4, 40, 20])


def test_hub_reads_local_parquet_files(tmp_path):
    features = datasets.Features(
        img=datasets.Image(), coarse=datasets.ClassLabel(names=["x", "y"]), fine=datasets.Value("string")
    )
    for part, seeds in (("train", range(30)), ("test", range(30, 39))):
        columns = {
            "img": [picture(seed=s) for s in seeds],
            "coarse": [s % 3 // 2 for s in seeds],
            "fine": ["abc"[s % 3] for s in seeds],
        }
        datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "set" / f"{part}-00000-of-00001.parquet")
    split = make_split(tmp_path, {"kind": "hub", "root": "set"}, levels=["coarse", "fine"], holdout={"coarse": "y"})
    assert split.classes == [("x", "a"), ("x", "b")]
    assert split.counts().images.tolist() == [18, 2, 6, 13]
    first = int(split.manifest.id[0].split("/")[1])
    assert np.array_equal(pixels_of(split, (36, 48))[0], picture(seed=first))
    source = {"kind": "hub", "root": "set", "labels": ["coarse", "fin"]}
    assert "Did you mean 'fine'" in faults_of(make_split, tmp_path, source, levels=["coarse", "fine"])


def test_the_shipped_fashion_hierarchy_reads_idx_files(tmp_path):
    root = tmp_path / "fashion-mnist"
    root.mkdir()
    images = np.random.default_rng(0).integers(256, size=(120, 28, 28), dtype=np.uint8)
    for prefix, rows in (("train", slice(100)), ("t10k", slice(100, 120))):
        for name, values in (("images-idx3", images[rows]), ("labels-idx1", (np.arange(120) % 10)[rows])):
            head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (root / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(head + values.astype(np.uint8).tobytes()))
    split = finegrain.split("fashion-mnist", tmp_path / "split", data=tmp_path)
    assert split.manifest.id[split.manifest.set == "L1"].tolist() == ["test/00008", "test/00018"]
    assert np.array_equal(pixels_of(split, (28, 28))[-1, ..., 0], images[117])
    (root / "t10k-images-idx3-ubyte.gz").write_text("<html>")
    assert "not a whole IDX file" in faults_of(finegrain.check, "fashion-mnist", data=tmp_path)


def test_a_source_is_sent_to_a_job_without_what_it_has_opened(tmp_path):
    source = SOURCES.parse({"kind": "idx", "root": tmp_path})
    vars(source)["_images"] = {"train": np.zeros(10**6)}
    assert len(pickle.dumps(source)) < 1000


def test_a_split_becomes_a_dataset_dict(tmp_path):
    split = make_split(tmp_path, photo_folder(tmp_path / "photos"), holdout={"maker": ["C"]})
    parts = finegrain.load_dataset(tmp_path / "split0")
    assert isinstance(parts, datasets.DatasetDict)
    assert {name: len(part) for name, part in parts.items()} == {"train": 49, "val": 7, "test": 14, "L1": 10}
    example = parts["test"][5]
    assert split.classes[example["label"]] == tuple(example["lineage"]) == tuple(example["id"].split("/")[:3])
    assert np.array_equal(example["image"], Image.open(tmp_path / "photos" / example["id"]))
    assert set(parts["L1"]["label"]) == {-1}


@needs_data
def test_the_ship_and_imagenet_tables_match_the_reference_tables():
    import pandas as pd

    table = pd.read_csv(DATA / "tables/ships-tree.csv")
    for row in table.itertuples():
        names = [ships.NAMES[depth][getattr(row, f"level_{depth + 1}_id") - 1] for depth in range(3)]
        assert names == [row.level_1_name, row.level_2_name, row.level_3_name] == list(ships.TYPES[row.Index])
    overlaps = pd.read_csv(DATA / "tables/imagenet-overlaps.csv").fillna("")
    assert CLASS_LISTS["imagenet-cars"] < {path.name for path in (DATA / "imagenet-sample").iterdir()}
    for name in CLASS_LISTS.keys() - {"imagenet-cars"}:
        assert CLASS_LISTS[name] == set(
            overlaps.wnid[overlaps.overlaps.str.contains(name.removeprefix("imagenet-").rstrip("s"))]
        )
