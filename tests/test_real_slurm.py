"""Jobs on a real Slurm. `make test-slurm` starts one."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from builders import TINY, coloured, same_weights, tiny_recipe

import finegrain

pytestmark = pytest.mark.skipif(not os.environ.get("FINEGRAIN_TEST_SLURM"), reason="make test-slurm runs these")
OPTIONS = (
    "cpus_per_task=1,time=20,srun_args=--mpi=none,setup=export OMP_NUM_THREADS=1,additional_parameters.requeue=true"
)


def test_a_study_that_is_requeued_goes_on_and_gives_the_local_weights(tmp_path):
    recipe, out = tiny_recipe(tmp_path, train={"epochs": 80}), tmp_path / "study"
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(finegrain.run, recipe, out, slurm=OPTIONS)
        while not (study.done() or list(out.glob("runs/*/checkpoint*"))):
            time.sleep(0.1)
        (job,) = subprocess.check_output(["squeue", "--noheader", "--format", "%i"], text=True).split()
        subprocess.run(["scontrol", "requeue", job], check=True)
        study.result()
    assert "Restarts=1" in subprocess.check_output(["scontrol", "show", "job", job], text=True)
    assert "Going on after epoch" in "".join(log.read_text() for log in out.glob("slurm/*.out"))
    assert same_weights(next(out.glob("runs/*")), finegrain.train(recipe, tmp_path / "local"))


def test_fit_and_predict_are_divided_among_jobs(tmp_path):
    for name, colour in {"red": (200, 50, 50), "blue": (50, 50, 200)}.items():
        coloured(tmp_path / "photos" / name, "{n}.png", colour, 300)
    options = {"slurm": f"{OPTIONS},jobs=2"}
    detector = finegrain.fit(tmp_path / "photos", tmp_path / "detector", effort="quick", set=TINY, **options)
    divided = finegrain.predict(tmp_path / "detector", tmp_path / "photos", **options)
    pd.testing.assert_frame_equal(divided, detector.predict(tmp_path / "photos"), atol=1e-2)
