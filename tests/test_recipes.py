import pytest
from builders import OUTLIERS, faults_of, photo_folder, tiny_recipe, write
from stand_ins import write_whole_datasets

import finegrain
from finegrain._util.errors import Faults
from finegrain._util.paths import shipped
from finegrain.data.hierarchy import load_hierarchy
from finegrain.study.plan.resolve import read_recipes


def read(*references, overrides=()):
    faults = Faults()
    files = read_recipes(references, None, overrides, faults)
    faults.raise_any()
    return files


def test_all_that_ships_is_valid():
    faults = Faults()
    for name, path in shipped("hierarchies").items():
        assert load_hierarchy(path, None, faults).hierarchy.name == name
    assert faults.found == []
    for name in shipped("recipes"):
        assert all(file.recipe.hierarchy in shipped("hierarchies") or "bases/" in name for file in read(name))


def test_extends_merges_and_another_method_starts_afresh(tmp_path):
    write(
        tmp_path / "bases/a.yaml",
        "name: a\nmethod: {name: mixoe, beta: 2}\ntrain: {epochs: 3, lr: 3e-4}\noutliers: {kind: folder, root: pool}",
    )
    child = write(tmp_path / "b.yaml", "extends: bases/a.yaml\nmethod: {mix: cut}\ntrain: {epochs: 5}")
    recipe = read(child)[0].recipe
    assert (recipe.name, recipe.train.epochs, recipe.train.lr) == ("b", 5, 3e-4)
    assert (recipe.method.beta, recipe.method.alpha) == (2, 2)
    assert recipe.outliers.source.root == tmp_path / "bases/pool"
    assert read(child, overrides=["method.name=oe", "model.image_size=[32, 48]"])[0].recipe.model.image_size == (32, 48)


def test_overrides_reach_an_init_as_far_as_it_must_match():
    overrides = ["train.epochs=1", "model.backbone=resnet34"]
    alone = read("aircraft-sample/oe", overrides=overrides)[0]
    assert (alone.recipe.train.epochs, alone.init.recipe.model.backbone) == (1, "resnet34")
    assert alone.init.recipe.train.epochs > 1
    assert read("aircraft-sample/oe", overrides=["init.train.epochs=2"])[0].init.recipe.train.epochs == 2
    baseline, oe, *_ = read("aircraft-sample", overrides=overrides)
    assert oe.init.recipe == baseline.recipe


def test_circles_are_refused(tmp_path):
    write(tmp_path / "b.yaml", "extends: a.yaml")
    for text in ("extends: b.yaml", "init: b.yaml", "compare: [b.yaml]"):
        assert "circle" in faults_of(read, write(tmp_path / "a.yaml", text))


def test_all_faults_come_at_once_and_nothing_is_written(tmp_path, cli):
    tiny_recipe(tmp_path, {"holdout": {"maker": ["Mothh"]}})
    text = (
        "hierarchy: tiny.yaml\nmodel: {backbone: resnet19}\nmethod: {name: oe, wieght: 1}\ntrain: "
        "{epochs: 0}\nscores: [mps]"
    )
    write(tmp_path / "out/notes.txt", "mine")
    code, printed = cli("train", write(tmp_path / "r.yaml", text), "--out", tmp_path / "out")
    assert code == 2
    for part in (
        "'Moth'",
        "no backbone 'resnet19'",
        "r.yaml:3: method.wieght",
        "r.yaml:4: train.epochs",
        "'msp'",
        "names none",
        "not empty",
    ):
        assert part in printed
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": {"backbone": "vit_4m", "image_size": 16}, "scores": ["ash"]}, "never negative"),
        ({"scores": ["subtask_confidence"]}, "subtasks"),
        ({"scores": [{"name": "knn", "k": 5000}]}, "training images"),
        ({"scores": ["msp", "msp"]}, "twice"),
        ({"detector": {"foreign": "msp"}}, "feature distance"),
        ({"train": {"augment": ["HorizontalFlop"]}}, "Did you mean 'HorizontalFlip'"),
        ({"train": {"augment": ["Normalize"]}}, "8-bit RGB"),
        ({"train": {"optimizer": "lbfgs"}}, "model.freeze: all"),
        ({"model": {"backbone": "resnet_mini", "freeze": "layer5"}}, "no stage 'layer5'"),
        ({"draws": 3}, "every draw would be the same"),
        ({"method": "oe", "outliers": OUTLIERS | {"exclude": "blob"}}, "Did you mean 'blobs'"),
        ({"init": {"model": {"backbone": "vit_4m", "image_size": 16}}}, "one backbone"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(tmp_path, keys, message):
    assert message in faults_of(finegrain.check, tiny_recipe(tmp_path, **keys))


def test_a_copied_recipe_follows_its_copied_hierarchy(tmp_path, cli):
    assert "aircraft-sample/oe" in cli("list")[1]
    assert cli("list", "quickstart", "--copy", tmp_path)[0] == 0
    hierarchy = tmp_path / "hierarchies/silhouettes.yaml"
    write(hierarchy, hierarchy.read_text().replace("Gull", "Gul"))
    assert "no maker 'Gul'" in faults_of(finegrain.check, tmp_path / "recipes/quickstart.yaml")
    assert cli("list", "quickstart", "--copy", tmp_path)[0] == 2
    assert "Gul," in hierarchy.read_text()


@pytest.mark.parametrize("form", ["folder", "table"])
def test_init_writes_files_that_pass_check(tmp_path, cli, form):
    source = tmp_path / "my photos"
    photo_folder(source)
    if form == "table":
        files = sorted(path.relative_to(source) for path in source.rglob("*.png"))
        rows = "".join(f"{f};{f.parts[2]};{'xy'[int(f.stem) % 2]};{f.parts[0]};{f.parts[1]}\n" for f in files)
        source = write(source / "labels.csv", "Path;Model no;camera;Maker;Family\n" + rows)
    assert cli("init", source, "--out", tmp_path / "work")[0] == 0
    summary = finegrain.check(tmp_path / "work/recipe.yaml", set=["model.pretrained=false", "model.image_size=32"])
    assert all(level in summary for level in ("L1", "L2", "L3"))
    assert form == "folder" or 'levels: [Maker, Family, "Model no"]' in (tmp_path / "work/hierarchy.yaml").read_text()
    assert cli("init", source, "--out", tmp_path / "work")[0] == 2


def test_the_whole_dataset_recipes_pass_check_on_stand_ins(tmp_path):
    write_whole_datasets(tmp_path)
    recipes = "aircraft", "ships", "celeba", "celeba-attributes/van-tiny", "celeba-attributes/vit-4m"
    for recipe in recipes:  # Weights are not fetched, and a small image keeps this quick.
        changes = {} if "attributes" in recipe else {"model.pretrained": False, "model.image_size": 64}
        assert "Ready to train" in finegrain.check(recipe, data=tmp_path, set=changes)
