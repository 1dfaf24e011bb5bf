"""Every method and score on CUDA or, without it, on a stand-in that shows nothing about real kernels."""

import json
import subprocess
import sys

import pytest
import torch
from builders import OUTLIERS, ROOT, faults_of, tiny_recipe, write
from stand_ins import tiny_backbones
from torch.utils import backend_registration

import finegrain
from finegrain.methods import METHODS
from finegrain.scores import SCORES

pytestmark = [
    pytest.mark.xdist_group("devices"),
    pytest.mark.skipif(
        not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), reason="this torch is too old"
    ),
]
SMALL = {"backbone": "resnet_mini", "image_size": 8}
CURVATURE = [{"name": name, "images": 8} for name in ("slu", "local_ensemble", "diagonal_laplace")]
OF_OTHER_MODELS = {
    "ensemble": ["pds", "mutual_information", "logit_variance"],
    "split_ensemble": ["subtask_confidence"],
    "sngp": ["gp_variance"],
    "duq": ["kernel_distance"],
    "mcd": ["discrepancy"],
}
SETTINGS = {"ensemble": {"members": 2}, "mc_dropout": {"passes": 2}, "split_ensemble": {"search_batches": 1}}
JOBS = [*METHODS, "lbfgs", "best", "own", "thorough"]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder, recipes = tmp_path_factory.mktemp("devices"), {}
    special = {
        "walk",
        "class_names",
        "combined",
        *(own["name"] for own in CURVATURE),
        *sum(OF_OTHER_MODELS.values(), []),
    }
    scores = OF_OTHER_MODELS | {"baseline": [*(name for name in SCORES if name not in special), *CURVATURE]}
    for name in METHODS:
        recipes[name] = {"method": {"name": name} | SETTINGS.get(name, {}), "scores": scores.get(name, "msp")}
        recipes[name] |= {"outliers": OUTLIERS} if METHODS.parse(name).outlier_ratio else {}
    recipes["lbfgs"] = {"model": SMALL | {"freeze": "all"}, "train": {}, "detector": {"prohoc": True}}
    names = {"name": "class_names", "catalogue": str(write(folder / "all.csv", "variant\nMoth 100A\nMoth 100B\n"))}
    recipes["best"] = {
        "extends": "bases/best",
        "model": {"backbone": [f"hf:{path}" for path in tiny_backbones(folder)], "image_size": 32},
        "train": {},
        "scores": [names, {"name": "combined", "of": ["discriminant", "class_names"]}],
    }
    recipes["lbfgs"]["scores"] = ["msp", "walk"]
    plain = {"model": SMALL, "train": {"epochs": 1, "batch_size": 32}}
    hierarchy = {"source": {"kind": "silhouettes", "per_class": 6}, "unlabelled_fraction": 0.2}
    jobs = {
        name: {"recipe": str(tiny_recipe(folder, hierarchy, f"{name}.yaml", **plain | keys)), "adds": name == "best"}
        for name, keys in recipes.items()
    }
    jobs |= {"own": {"own_model": "baseline"}, "thorough": {"tunes": f"hf:{folder}/dinov2"}}
    file = write(folder / "jobs.json", jobs)
    script = "device_jobs.py" if torch.cuda.is_available() else "second_device.py"
    subprocess.run([sys.executable, ROOT / "tests" / script, file], check=True, timeout=400)
    return json.loads(file.read_text())


@pytest.mark.parametrize("name", JOBS)
def test_training_scoring_and_predicting_do_nothing_that_a_device_refuses(found, name):
    assert not found[name]["refused"], "\n".join(found[name]["refused"])
    assert found[name]["operations"] > 10


def test_that_covers_every_score(found):
    assert {score for job in found.values() for score in job["scores"]} == set(SCORES)


def test_a_device_that_is_not_there_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEGRAIN_DEVICE", "gpu")
    assert "The device 'gpu' cannot be used" in faults_of(finegrain.train, tiny_recipe(tmp_path), tmp_path / "run")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_the_gpu_and_the_cpu_give_the_same_verdicts(trained, tmp_path):
    finegrain.export(trained, tmp_path / "detector")
    pictures = [row["image"] for name in ("test", "L3") for row in finegrain.load_dataset(trained)[name]]
    pictures = (pictures * 600)[:600]  # So many are decoded in processes.
    here, there = (
        finegrain.Detector.load(tmp_path / "detector", device=name).predict(pictures) for name in ("cpu", "cuda")
    )
    is_clear = (here.p_value - 0.05).abs() > 0.02  # Rounding may tip a picture that lies on the threshold.
    assert is_clear.mean() > 0.5 and (here.verdict == there.verdict)[is_clear].all()
    assert (here.nearest == there.nearest)[here.probability - here.second_probability > 0.02].all()
