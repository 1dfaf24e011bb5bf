import json

import pytest
from builders import photo_folder
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

import finegrain
from finegrain._util.paths import shipped


@pytest.fixture(scope="module")
def validators(tmp_path_factory):
    schemas = [json.loads(path.read_text()) for path in finegrain.schema(tmp_path_factory.mktemp("schemas"))]
    for schema in schemas:
        Draft7Validator.check_schema(schema)
    return dict(zip(("hierarchies", "recipes"), map(Draft7Validator, schemas), strict=True))


def as_an_editor_reads(text):
    return YAML(typ="safe").load(text)


def test_all_that_ships_and_all_that_finegrain_writes_fits_its_schema(validators, trained, tmp_path):
    photo_folder(tmp_path / "photos", count=1)
    started = finegrain.init(tmp_path / "photos", tmp_path / "mine")
    stored = trained.folder / "split/hierarchy.yaml", trained.folder / "recipe.yaml"
    for (shelf, validator), *own in zip(validators.items(), started, stored, strict=True):
        for path in [*shipped(shelf).values(), *own]:
            errors = validator.iter_errors(as_an_editor_reads(path.read_text()))
            assert [(path, error.json_path) for error in errors] == []
        assert (tmp_path / "mine" / own[0].read_text().splitlines()[0].rpartition("=")[2]).is_file()


@pytest.mark.parametrize(
    ("shelf", "text"),
    [
        ("recipes", "trian: {}"),
        ("recipes", "method: mixeo"),
        ("recipes", "method: {name: oe, gamma: 1}"),
        ("recipes", "method: {name: mixoe, mix: paste}"),
        ("recipes", "scores: [msp, {name: knn, k: 0}]"),
        ("recipes", "model: {head: {name: sngp, preset: other}}"),
        ("recipes", "init: {train: {lr: -1}}"),
        ("recipes", "outliers: {kind: folder, roots: x}"),
        ("hierarchies", "source: {kind: foldr}"),
        ("hierarchies", "holdout: {variant: {sample: 0}}"),
        ("hierarchies", "true_ood: {dogs: {kind: folder, file: x}}"),
    ],
)
def test_a_mistake_does_not_fit(validators, shelf, text):
    assert not validators[shelf].is_valid(as_an_editor_reads(text))
