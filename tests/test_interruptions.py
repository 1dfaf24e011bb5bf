"""Being killed, sharing a cache, and running out of disk or memory."""

import errno
import multiprocessing
import os
import shutil
import signal
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import same_weights, tiny_recipe

import finegrain
from finegrain._util.cache import cached_rows
from finegrain.methods.base import Baseline
from finegrain.training import loop
from finegrain.training.checkpoints import Checkpoint

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def train_until_killed(recipe, folder, last_write):
    """Dies with a file written in full but not yet in its place."""
    writes, replace = count(), Path.replace

    def replace_or_die(self, target):
        if next(writes) == last_write:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(self, target)

    Path.replace = replace_or_die
    finegrain.train(recipe, folder)


def test_a_run_that_is_killed_at_any_write_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr("finegrain.study.run.train.measure_cost", lambda *_: {"flops": 1})
    tiny_recipe(tmp_path, file="base.yaml", train={"epochs": 1})
    recipe = tiny_recipe(tmp_path, init="base.yaml", scores=["msp"])
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "first-cache"))
    whole, broken = finegrain.train(recipe, tmp_path / "whole"), tmp_path / "broken"
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "cache"))
    # An attempt may make one more write than the last if that one changed nothing, so each gets a little further.
    last_write, kills = 0, 0
    while True:
        before = {path for path in tmp_path.rglob("*.*") if ".partial" not in str(path)}
        attempt = FORK.Process(target=train_until_killed, args=(recipe, broken, last_write))
        attempt.start()
        attempt.join()
        if attempt.exitcode == 0:
            break
        assert attempt.exitcode == -signal.SIGKILL
        progressed = before != {path for path in tmp_path.rglob("*.*") if ".partial" not in str(path)}
        last_write, kills = max(1, last_write - 1) if progressed else last_write + 1, kills + 1
    assert kills > 20
    assert same_weights(whole, broken)
    for table in ("scores", "verdicts"):
        pd.testing.assert_frame_equal(*(pd.read_parquet(Path(run, f"{table}.parquet")) for run in (whole, broken)))
    assert sorted(os.listdir(broken)) == sorted(os.listdir(whole))


def fill(folder, keys, start):
    def compute(positions):
        time.sleep(0.1)
        with (folder.parent / "computed").open("a") as log:
            log.write("".join(f"{os.getpid()} {keys[position]}\n" for position in positions))
        return ([int(keys[position])] * 3 for position in positions)

    start.wait()
    found = cached_rows(folder, keys, (3,), np.int64, compute, "").take(range(len(keys)))
    assert found.tolist() == [[int(key)] * 3 for key in keys]


def test_processes_that_fill_one_cache_share_the_work_and_read_it_right(tmp_path, monkeypatch):
    monkeypatch.setattr("finegrain._util.cache.SHARD_ROWS", 5)
    keys, others, start = list(map(str, range(40))), list(map(str, range(70, 30, -1))), FORK.Barrier(3)
    workers = [FORK.Process(target=fill, args=(tmp_path / "rows", own, start)) for own in (keys, keys, others)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    computed = [line.split() for line in (tmp_path / "computed").read_text().splitlines()]
    assert sorted(int(key) for _, key in computed if int(key) < 30) == list(range(30))


def test_the_store_is_announced_and_must_fit_before_it_is_filled(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "finegrain")

    def fetch(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
        cached_rows(tmp_path, ["a", "b"], (10**9,), np.uint8, lambda _: 1 / 0, "Decoding")

    with pytest.raises(finegrain.RunError, match="needs 2.0 GB more, and 1.5 GB are free"):
        fetch(1.5e9)
    with pytest.raises(ZeroDivisionError):
        fetch(3e9)
    assert "Decoding: adding 2.0 GB" in caplog.text


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("trouble", "code", "message"),
    [
        (full_disk, 1, "No space left on device. Free some space"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), 1, "too little memory"),
        (lambda: np.empty(2**60, np.uint8), 1, "too little memory"),
        (lambda: torch.nan, 1, "the loss is not finite in epoch 2"),
        (interrupt, 130, "Repeat the command"),
    ],
)
def test_trouble_ends_with_a_message_and_leaves_the_checkpoint(tmp_path, monkeypatch, cli, trouble, code, message):
    recipe, checkpoint = tiny_recipe(tmp_path, train={"epochs": 3}), tmp_path / "run/checkpoint.safetensors"
    losses = Baseline.losses

    def troubled(*arguments):
        return {"known": losses(*arguments)["known"] * (trouble() if checkpoint.exists() else 1)}

    with monkeypatch.context() as patched:
        patched.setattr(Baseline, "losses", troubled)
        outcome = cli("train", recipe, "--out", tmp_path / "run")
    assert (outcome[0], message in outcome[1], "Traceback" in outcome[1]) == (code, True, False)
    assert len(Checkpoint.load(checkpoint).history) == 1
    assert len(finegrain.train(recipe, tmp_path / "run").history) == 3


def test_weights_that_the_last_step_ruins_never_replace_the_checkpoint(tmp_path, monkeypatch):
    checkpoint, run_epoch = tmp_path / "run/checkpoint.safetensors", loop._run_epoch

    def ruining(job, network, *rest):
        row = run_epoch(job, network, *rest)
        if checkpoint.exists():
            network.head.linear.weight.data.fill_(torch.inf)
        return row

    monkeypatch.setattr(loop, "_run_epoch", ruining)
    with pytest.raises(finegrain.RunError, match="not finite in epoch 2"):
        finegrain.train(tiny_recipe(tmp_path, train={"epochs": 3}), tmp_path / "run")
    assert all(tensor.isfinite().all() for tensor in Checkpoint.load(checkpoint).weights.values())


def test_a_checkpoint_that_does_not_fit_on_the_disk_leaves_the_last_one(tmp_path, monkeypatch):
    import resource

    checkpoint, save, limits = (
        tmp_path / "run/checkpoint.safetensors",
        Checkpoint.save,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )

    def save_on_a_small_disk(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]) if checkpoint.exists() else limits)
        try:
            save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(Checkpoint, "save", save_on_a_small_disk)
    with pytest.raises(finegrain.RunError, match="Free some disk space"):
        finegrain.train(tiny_recipe(tmp_path, train={"epochs": 3}), tmp_path / "run")
    assert len(Checkpoint.load(checkpoint).history) == 1
    assert not list(checkpoint.parent.glob(".*"))
