import random
import shutil

import pandas as pd
import pytest
from builders import LEAVES, LEVELS, faults_of, make_split, photo_folder, picture, sets_of, write
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from PIL import Image

import finegrain
from finegrain._util.errors import RunError
from finegrain.study.splits.audit import verify

HOLDOUT = {"maker": ["C"], "family": ["B2"], "variant": ["b"]}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return photo_folder(tmp_path_factory.mktemp("photos"))


def table_of(folder, photos, rows):
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return {"kind": "table", "root": photos["root"], "file": str(folder / "labels.csv")}


def rows_of(**columns):
    return [
        {"path": "/".join([*leaf, f"{number}.png"]), **dict(zip(LEVELS, leaf, strict=True))}
        | {name: column(leaf, number) for name, column in columns.items()}
        for leaf in LEAVES
        for number in range(10)
    ]


def test_holdouts_land_at_their_levels(tmp_path, photos):
    split = make_split(tmp_path, photos, holdout=HOLDOUT)
    sets = sets_of(split)
    assert [sets[name] for name in ("L1", "L2", "L3")] == [{LEAVES[7]}, {LEAVES[6]}, {LEAVES[1]}]
    assert sets["train"] == sets["val"] == sets["test"] == {LEAVES[0], *LEAVES[2:6]}
    assert split.counts().images.tolist() == [35, 5, 10, 10, 10, 10]
    assert "80 kept + 0 dropped = 80" in split.summary()
    assert finegrain.load_split(tmp_path / "split0").manifest.equals(split.manifest)


def test_the_fingerprint_follows_the_images_and_not_their_place(tmp_path, photos):
    shutil.copytree(photos["root"], tmp_path / "else where")
    moved = {"kind": "folder", "root": "else where"}
    first = make_split(tmp_path, photos).fingerprint
    assert make_split(tmp_path, moved).fingerprint == first
    picture(tmp_path / "else where/A/A1/a/0.png", seed=1)
    assert make_split(tmp_path, moved).fingerprint != first


def test_the_shipped_split_is_the_same_on_every_machine(tmp_path):
    assert finegrain.split("silhouettes", tmp_path).fingerprint == "107914e9c141adc7999c5e0a9af4aea8"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"holdout": {"variant": ["g"]}}, "would be level 2, not level 3"),
        ({"holdout": {"variant": ["a", "b"]}}, "with every other variant"),
        ({"holdout": {"family": ["A3"]}}, "no family 'A3'"),
        ({"holdout": {"variant": ["A1"]}}, "is a family, not a variant"),
        ({"holdout": {"famly": ["A1"]}}, "Did you mean 'family'"),
        ({"holdout": {"maker": ["A", "B"]}}, "a classifier needs two"),
        ({"holdout": {"variant": {"sample": 4}}}, "only 3 of 4"),
        ({"holdout": {"variant": ["a"]}, "tuning": {"variant": ["a"]}}, "already held out"),
        ({"holdout_sets": {"hard": ["a"]}, "tuning": {"variant": ["a"]}}, "tune its own test"),
        ({"true_ood": {"test": {"classes": ["C"]}}}, "reserved"),
        ({"version": 2}, "Upgrade"),
    ],
)
def test_a_faulty_hierarchy_says_what_to_do(tmp_path, photos, keys, message):
    assert message in faults_of(make_split, tmp_path, photos, **keys)
    assert not list(tmp_path.glob("split*"))


def test_all_faults_come_at_once_with_their_lines(tmp_path, cli):
    photo_folder(tmp_path / "photos")
    (tmp_path / "photos/A/A1/a/3.png").write_bytes(b"junk")
    text = "source: {kind: folder, root: photos}\nlevels: [x, y, z]\nval_fracton: 0.1\nholdout:\n  y: [A11]\n"
    code, printed = cli("split", write(tmp_path / "h.yaml", text), "--out", tmp_path / "out")
    assert code == 2
    assert "h.yaml:3: val_fracton: unknown key. Did you mean 'val_fraction'?" in printed
    assert "h.yaml:5: holdout.y: the data has no y 'A11'. Did you mean 'A1'?" in printed
    assert "3.png: the image is broken" in printed


def test_named_sets_overlap_and_mix_levels(tmp_path, photos):
    named = {"one": {"maker": ["C"], "variant": ["a"]}, "two": ["a", "g"]}
    split = make_split(tmp_path, photos, holdout_sets=named, holdout_images="test")
    rows = split.manifest[split.manifest.role == "holdout"]
    assert set(zip(rows.set, rows.level, strict=True)) == {("one", 1), ("one", 3), ("two", 2), ("two", 3)}
    assert (len(rows), rows.id.nunique(), len(split.dropped)) == (8, 6, 24)


def test_excluded_and_true_ood_classes_leave_the_tree(tmp_path, photos):
    split = make_split(tmp_path, photos, exclude=["A2"], true_ood={"other": {"classes": ["C"]}})
    assert split.classes == [*LEAVES[:2], *LEAVES[4:7]]
    assert sets_of(split)["other"] == {LEAVES[7]}
    assert split.dropped.reason.value_counts().to_dict() == {"excluded class": 20}


def test_draws_differ_and_each_meets_the_request(tmp_path, photos):
    request = {level: {"sample": 1} for level in LEVELS}
    path = write(tmp_path / "h.yaml", {"source": photos, "levels": LEVELS, "holdout": request})
    splits = [finegrain.split(path, tmp_path / str(draw), draw=draw) for draw in range(8)]
    assert len({split.fingerprint for split in splits}) > 3
    assert len({split.protocol for split in splits}) == 1
    assert all(split.counts().nodes.tolist() == [0, 0, 0, 1, 1, 1] for split in splits)


def test_a_group_stays_whole_and_takes_its_held_out_images_along(tmp_path, photos):
    source = table_of(tmp_path, photos, rows_of(group=lambda leaf, number: f"scene{number}"))
    split = make_split(tmp_path, source, holdout=HOLDOUT)
    known = split.manifest[split.manifest.role == "known"]
    assert known.groupby("group").set.nunique().max() == 1
    assert set(split.manifest.group[split.manifest.role == "holdout"]) == set(known.group[known.set == "test"])
    assert split.dropped.reason.value_counts().to_dict() == {"its group is in training or validation": 24}


def test_a_sources_own_partitions_are_kept(tmp_path, photos):
    names = ["train"] * 5 + ["validation"] * 2 + ["test"] * 3
    source = table_of(tmp_path, photos, rows_of(split=lambda leaf, number: names[number]))

    def numbers(name, **keys):
        manifest = make_split(tmp_path, source, **keys).manifest
        return {int(key[-5]) for key in manifest.id[manifest.set == name]}

    assert (numbers("val"), numbers("test"), numbers("test", val_fraction=0.3)) == ({5, 6}, {7, 8, 9}, {7, 8, 9})
    assert numbers("val", val_fraction=0.3) - {5, 6}
    assert numbers("test", test_fraction=0.3) - {7, 8, 9}


@pytest.mark.parametrize("copy", ["exact.png", "saved.jpg", "resized.jpg"])
def test_a_copy_of_a_test_image_leaves_training(tmp_path, copy):
    for part in ("train", "test"):
        photo_folder(tmp_path / "photos" / part, LEAVES[:2], 0)
        for index, leaf in enumerate(LEAVES[:2]):
            for number in range(5):
                seed = 100 * (part == "test") + 10 * index + number
                picture(tmp_path.joinpath("photos", part, *leaf, f"{number} train.png"), (200, 150), seed)
    original = Image.open(tmp_path / "photos/test/A/A1/a/0 train.png")
    original.resize((90, 68) if "resized" in copy else original.size).save(tmp_path / "photos/train/A/A1/b" / copy)
    split = make_split(tmp_path, {"kind": "folder", "root": "photos"})
    assert split.dropped[["id", "cause"]].to_numpy().tolist() == [[f"train/A/A1/b/{copy}", "test/A/A1/a/0 train.png"]]
    assert (split.manifest.set == "test").sum() == 10


@pytest.mark.parametrize("column", ["lineage", "digest", "group"])
def test_the_audit_fails_on_a_crossing(tmp_path, photos, column):
    manifest = make_split(tmp_path, photos, holdout=HOLDOUT).manifest.assign(group=lambda rows: rows.id)
    verify(manifest)
    manifest.at[len(manifest) - 1, column] = manifest.at[0, column]
    with pytest.raises(RunError, match="both sides"):
        verify(manifest)


def test_a_long_tail_thins_training_alone(tmp_path):
    source = {"kind": "silhouettes", "per_class": 28}
    keys = {"exclude": ["Plank", "Swift", "Delta", "Talon", "Gull", "Moth"]}
    even, thinned = make_split(tmp_path, source, **keys), make_split(tmp_path, source, long_tail=10, **keys)
    sizes = thinned.manifest[thinned.manifest.set == "train"].lineage.value_counts().tolist()
    assert sizes == [round(20 * 10 ** (-rank / 8)) for rank in range(9)]
    assert even.counts().images.tolist()[1:] == thinned.counts().images.tolist()[1:]


def test_another_split_is_not_overwritten(tmp_path, photos):
    first = make_split(tmp_path, photos)
    other = write(tmp_path / "other.yaml", {"source": photos, "levels": LEVELS, "seed": 1})
    assert "holds another split" in faults_of(finegrain.split, other, tmp_path / "split0")
    assert finegrain.load_split(tmp_path / "split0").fingerprint == first.fingerprint


@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(1, 4), st.integers(0, 10_000))
def test_random_trees_give_complete_sets_at_the_right_levels(tmp_path_factory, photos, depth, seed):
    rng, folder, levels = random.Random(seed), tmp_path_factory.mktemp("tree"), list("wxyz"[:depth])
    leaves = sorted({tuple(rng.choice("pqr") for _ in levels) for _ in range(13)})
    paths = [row["path"] for row in rows_of()]
    rows = [{"path": paths.pop(), **dict(zip(levels, leaf, strict=True))} for leaf in leaves for _ in range(5)]
    keys = {"levels": levels, "seed": seed, "holdout": {level: {"sample": 1} for level in levels if rng.random() < 0.7}}
    try:
        split = make_split(folder, table_of(folder, photos, rows), **keys)
    except finegrain.InputError as error:
        assert "could be drawn" in str(error)
        assume(False)
    assert sorted(split.manifest.id) == sorted(row["path"] for row in rows)
    trained = {leaf[:end] for leaf in split.classes for end in range(depth + 1)}
    for row in split.manifest.itertuples():
        untrained = [end for end in range(depth + 1) if row.lineage[:end] not in trained]
        assert row.set == f"L{untrained[0]}" if untrained else row.role == "known"
    assert len(split.sets("holdout")) == len(keys["holdout"])
    rng.shuffle(rows)
    assert make_split(folder, table_of(folder, photos, rows), **keys).fingerprint == split.fingerprint


def test_a_known_test_image_never_counts_as_unknown_too(tmp_path):
    source = photo_folder(tmp_path / "photos")
    manifest = make_split(tmp_path, source, holdout=HOLDOUT).manifest
    tested = manifest.id[manifest.set == "test"].iloc[0]
    shutil.copy(tmp_path / "photos" / tested, tmp_path / "photos/C/C1/h/copy.png")
    dropped = make_split(tmp_path, source, holdout=HOLDOUT).dropped
    assert dropped[["id", "cause"]].to_numpy().tolist() == [["C/C1/h/copy.png", tested]]
