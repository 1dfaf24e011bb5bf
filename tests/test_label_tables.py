"""Label files as people who do this job have them."""

import re

import numpy as np
import pandas as pd
import pytest
from builders import ROOT, faults_of, make_split, photo_folder, picture, write
from scipy.io import savemat

import finegrain
from finegrain._util.yaml import read_document

N = np.arange(120)
TAXA = pd.DataFrame({"genus": [f"g{n % 12 // 2}" for n in N], "species": [f"s{n % 12}" for n in N]})


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    for number in N:
        picture(root / f"images/part{number % 2}/{number:03}.JPG")
    return root


def split_of(root, tmp_path, table, levels=("genus", "species"), source=None, **keys):
    table.to_csv(tmp_path / "labels.csv", index=False)
    source = {"kind": "table", "root": str(root), "file": str(tmp_path / "labels.csv")} | (source or {})
    return make_split(tmp_path, source, levels=levels, **keys)


@pytest.mark.parametrize("form", ["{:03}", "{}", "{:03}.jpg", "part{1}\\{0:03}"])
def test_an_id_finds_its_picture(root, tmp_path, form):
    table = TAXA.rename(columns={"species": "Species name"}).assign(Filename=[form.format(n, n % 2) for n in N])
    split = split_of(root, tmp_path, table, source={"columns": {"path": "Filename", "species": "Species name"}})
    assert sorted(split.manifest.path) == sorted(f"images/part{n % 2}/{n:03}.JPG" for n in N)
    assert "columns: {path:" in faults_of(split_of, root, tmp_path, table)


def test_what_cannot_be_read_is_said_once(root, tmp_path):
    for name in ("a/1.png", "b/1.jpg"):
        picture(tmp_path / name)
    assert "'a/1.png', 'b/1.jpg'" in faults_of(split_of, tmp_path, tmp_path, TAXA[:1].assign(path="1"))
    assert "downloaded first" in faults_of(split_of, root, tmp_path, TAXA.assign(path="https://a.example/1.jpg"))
    repeated = faults_of(split_of, root, tmp_path, TAXA.assign(path=N // 2))
    assert "must be boxes" in repeated
    assert len(repeated.splitlines()) == 11


def test_short_lineages_are_padded_or_skipped_and_never_become_a_sibling(root, tmp_path):
    table = TAXA.assign(path=N, form=[{0: "adult", 1: "larva"}.get(n // 12 % 3, "") * bool(n % 12 == 0) for n in N])
    table.loc[1, "genus"], table.loc[2, "species"] = "", ""
    levels = ["genus", "species", "form"]
    (fault,) = faults_of(split_of, root, tmp_path, table, levels).splitlines()
    assert all(words in fault for words in ("113 of 120", "short_lineages: pad", "short_lineages: skip"))
    padded = split_of(root, tmp_path, table, levels, short_lineages="pad")
    assert padded.classes[:3] == [("g0", "s0", "adult"), ("g0", "s0", "larva"), ("g0", "s1", "s1")]
    assert (len(padded.classes), sorted(padded.dropped.id)) == (13, ["2", "24", "60", "96"])
    assert "4 pictures are left out" in padded.warnings[0]
    assert len(split_of(root, tmp_path, table, levels, short_lineages="skip").manifest) == 7


def test_folders_may_be_ragged_too(tmp_path):
    source = photo_folder(tmp_path / "photos", [("a", "x"), ("a", "y"), ("b",), ("a",)])
    assert "short_lineages" in faults_of(make_split, tmp_path, source, levels=["top", "leaf"])
    split = make_split(tmp_path, source, levels=["top", "leaf"], short_lineages="pad")
    assert (split.classes, len(split.dropped)) == ([("a", "x"), ("a", "y"), ("b", "b")], 10)


def test_boxes_may_be_given_by_their_size(root, tmp_path):
    table = TAXA.assign(path=N, X=2, Y=3, W=20, H=10)
    assert set(split_of(root, tmp_path, table, source={"columns": {"box": list("XYWH")}}).manifest.box) == {
        (2, 3, 22, 13)
    }


def test_a_plankton_export_has_its_tree_in_one_column(root, tmp_path):
    rows = pd.DataFrame({"img_file_name": ["[t]", *N], "taxa": ["[t]", *(TAXA.genus + ">" + TAXA.species + ">part")]})
    split = split_of(root, tmp_path, rows, source={"columns": {"path": "img_file_name", "lineage": "taxa"}})
    assert split.classes == sorted(set(zip(TAXA.genus, TAXA.species, strict=True)))


@pytest.mark.parametrize(
    ("table", "levels"),
    [
        (TAXA.assign(species=TAXA.species.where(N > 0)), ["genus", "species"]),
        (TAXA.assign(species=[["alba", "nigra"][n % 2] for n in N]), ["genus", "species"]),
        (TAXA.assign(country=N // 60, observer=N // 5), ["genus", "species"]),
        (pd.DataFrame({"label": N % 7, "site": N % 15}), ["label"]),
        (pd.DataFrame({"coarse": N % 3, "fine": N % 6, "camera": N // 4}), ["coarse", "fine"]),
        (pd.DataFrame({"lesion_id": N // 2, "dx": N // 20, "dx_type": N % 3, "age": N % 17}), ["dx"]),
    ],
)
def test_init_prefers_the_labels(root, tmp_path, cli, table, levels):
    table.assign(image_id=[f"{n:03}" for n in N]).to_csv(file := root / f"{tmp_path.name}.csv", index=False)
    code, printed = cli("init", file, "--out", tmp_path)
    written = read_document(tmp_path / "hierarchy.yaml").data
    assert (code, written["levels"], f"from the top: {', '.join(levels)}" in printed) == (0, levels, True)
    assert written["source"]["columns"] == {"path": "image_id"} | ({"group": "lesion_id"} if "dx" in table else {})
    assert len(finegrain.split(tmp_path / "hierarchy.yaml", tmp_path / "split").manifest) >= 119
    assert read_document(tmp_path / "best.yaml").data["extends"] == "bases/best"
    if "site" in table:
        assert "--levels chooses: site" in printed
        assert "[site]" in finegrain.init(file, tmp_path / "other", levels="site")[0].read_text()


def test_the_manuals_examples_split_files_in_their_layouts(tmp_path):
    names = [f"{n:03}" for n in N]
    for name in names:
        picture(tmp_path / f"data/images/{name}.jpg")
    files = {
        "metadata.csv": pd.DataFrame({"lesion_id": N // 2, "image_id": names, "dx": N // 20}),
        "occurrences.csv": TAXA.assign(gbifID=names, family=N % 12 // 4, species=TAXA.species.where(N > 0)),
        "media.csv": pd.DataFrame({"mediaID": N, "filePath": [f"images/{n}.jpg" for n in names]}),
        "observations.csv": pd.DataFrame({"observationID": N, "mediaID": N, "eventID": N // 3}).assign(
            scientificName=[f"Genus s{n // 24}" if n > 2 else "" for n in N]
        ),
        "classes.csv": TAXA[:12].assign(id=N[:12]),
        "labels.csv": TAXA.assign(id=names),
    }
    for name, table in files.items():
        table.to_csv(tmp_path / "data" / name, index=False)
    for part, rows in (("train", N[:72]), ("val", N[72:96]), ("test", N[96:])):
        write(tmp_path / f"data/{part}.txt", "".join(f"{n:03}.jpg {n % 12}\n" for n in rows))
    np.save(tmp_path / "data/features.npy", np.random.default_rng(0).normal(size=(120, 8)))
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/your-data.md").read_text(), re.DOTALL)
    splits = [
        finegrain.split(write(tmp_path / f"{n}.yaml", text), tmp_path / f"split{n}") for n, text in enumerate(examples)
    ]
    assert [len(split.manifest) for split in splits] == [120, 119, 117, 120, 120]
    assert all(split.sets("holdout") for split in splits)
    assert splits[2].manifest.groupby("group").set.nunique().max() == 1


def test_the_cub_layout_with_boxes_and_a_ragged_hierarchy(tmp_path):
    files = {
        "images": [f"i{n} {n % 3}/{n}.jpg" for n in range(30)],
        "image_class_labels": [f"i{n} {4 + n % 3}" for n in range(30)],
        "train_test_split": [f"i{n} {int(n < 21)}" for n in range(30)],
        "bounding_boxes": [f"i{n} 1.0 2.0 30.0 20.0" for n in range(30)],
        "classes": ["0 Birds", "1 Ducks, Geese", "2 Perching", "3 Jays", "4 Teal", "5 Blue Jay", "6 Gray Jay"],
        "hierarchy": ["1 0", "2 0", "3 2", "4 1", "5 3", "6 3"],
    }
    for name, lines in files.items():
        write(tmp_path / f"nabirds/{name}.txt", "\n".join(lines))
    for number in range(30):
        picture(tmp_path / f"nabirds/images/{number % 3}/{number}.jpg")
    split = make_split(tmp_path, {"kind": "cub", "root": "nabirds", "crop": "box"})
    assert split.classes == [
        ("Ducks, Geese", "Teal", "Teal"),
        ("Perching", "Jays", "Blue Jay"),
        ("Perching", "Jays", "Gray Jay"),
    ]
    assert set(split.manifest.id[split.manifest.set == "test"]) == {f"i{n}" for n in range(21, 30)}
    assert set(split.manifest.box) == {(1, 2, 31, 22)}


def test_the_whole_cars_and_birds_have_the_benchmarks_splits(tmp_path):
    cars, birds = (read_document(ROOT / f"hierarchies/{name}.yaml").data["tree"] for name in ("stanford-cars", "cub"))
    names = [f"{make} {model}" for make in cars for model in cars[make]]
    (tmp_path / "stanford-cars").mkdir()
    savemat(tmp_path / "stanford-cars/cars_meta.mat", {"class_names": np.array(names, dtype=object)})
    fields = [(name, object) for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    for part, file, count in (("train", "cars_train_annos", 392), ("test", "cars_test_annos_withlabels", 196)):
        rows = np.array([(1, 1, 9, 9, n % 196 + 1, f"{n}.png") for n in range(count)], fields)
        savemat(tmp_path / f"stanford-cars/{file}.mat", {"annotations": rows})
        for number in range(count):
            picture(tmp_path / f"stanford-cars/cars_{part}/{number}.png", (12, 12))
    species = sorted(name for families in birds.values() for own in families.values() for name in own)
    lines = {"images": "{0} {0}.png", "image_class_labels": "{0} {1}", "train_test_split": "{0} {2}"}
    for name, line in lines.items():
        write(
            tmp_path / f"CUB_200_2011/{name}.txt", "\n".join(line.format(n, n % 200, int(n < 400)) for n in range(600))
        )
    write(tmp_path / "CUB_200_2011/classes.txt", "\n".join(f"{n} {name}" for n, name in enumerate(species)))
    for number in range(600):
        picture(tmp_path / f"CUB_200_2011/images/{number}.png", (12, 12))
    for name, classes in (("stanford-cars", [98, 76, 22]), ("cub", [100, 32, 68])):
        counts = finegrain.split(name, tmp_path / f"split-{name}", data=tmp_path).counts().set_index("set").classes
        assert counts[["test", "easy", "hard"]].tolist() == classes
