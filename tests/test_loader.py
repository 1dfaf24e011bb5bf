"""The loader for fast devices, beside albumentations and the plain loader."""

import multiprocessing
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from builders import coloured, faults_of, network_of
from PIL import Image

from finegrain._util.errors import Faults, RunError
from finegrain._util.parallel import in_processes
from finegrain._util.rows import ArrayRows
from finegrain.data.arguments import as_images
from finegrain.data.augment import Augmenter, default_steps
from finegrain.data.device_augment import DeviceAugmenter
from finegrain.data.inspection import inspect
from finegrain.data.loader import Loader, TrainingBatches, as_input
from finegrain.data.reading import ReadOptions
from finegrain.methods import METHODS
from finegrain.models.backbones.readouts import blocks_of
from finegrain.models.decoding import Decoded, decoded_batches, decoded_in_processes, run_batches
from finegrain.models.settings import ModelSettings
from finegrain.training.settings import TrainSettings
from finegrain.training.steps import build_optimizer

CPU, SIZE = torch.device("cpu"), (24, 36)
RAMPS = np.dstack([*(np.indices(SIZE) * 6), np.full(SIZE, 100)]).astype(np.uint8)
"""Each pixel says where it came from."""


def on_device(steps, size=SIZE, count=1, seed=(0,)):
    moved = DeviceAugmenter.of(steps, size)(as_input(np.stack([RAMPS] * count), CPU), seed)
    return (255 * moved).round().byte().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("size", [SIZE, (20, 33)])
def test_the_default_steps_give_the_very_pictures_that_albumentations_gives(size):
    steps = default_steps(SIZE, size)
    theirs = {Augmenter(steps, size)(RAMPS, (seed,)).tobytes() for seed in range(800)}
    assert {picture.tobytes() for picture in on_device(steps, size, 800)} == theirs


def test_a_turn_and_a_zoom_agree_with_albumentations():
    steps = [{"name": "Affine", "rotate": [20, 20], "scale": [1.2, 1.2], "border_mode": 1, "p": 1}]
    assert np.abs(on_device(steps)[0].astype(int) - Augmenter(steps, SIZE)(RAMPS, (0,))).max() <= 2
    assert DeviceAugmenter.of([*steps, {"name": "Blur"}], SIZE) is None
    assert DeviceAugmenter.of([steps[0] | {"shear": [1, 2]}], SIZE) is None


def test_batches_depend_on_the_step_and_not_on_workers_or_earlier_epochs():
    class Pictures(ArrayRows):
        def take(self, indices):
            return np.stack([RAMPS + index for index in indices])

    rows = Pictures(np.zeros((9, 1)), np.arange(9))
    batches = TrainingBatches(rows, torch.arange(9), lambda labels: labels, rows, 1, None, 4, 1, seed=0)
    augment = DeviceAugmenter.of(default_steps(SIZE, SIZE), SIZE)
    lasting, resumed, resident = (Loader(batches, CPU, workers, augment) for workers in (1, 0, 0))
    resident._resident = [torch.tensor(rows.take(range(9)))] * 2
    first, second = list(lasting(0)), list(lasting(1))
    for ours, *others in zip(second, resumed(1), resident(1), strict=True):
        assert all(
            torch.equal(ours.images, other.images) and torch.equal(ours.outliers, other.outliers) for other in others
        )
        assert (255 * ours.images[:, 2, 0, 0]).round().tolist() == (100 + ours.targets).tolist()
    assert not torch.equal(first[0].images, second[0].images)


forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def files(tmp_path):
    """Some are broken, and so is a whole part in a row."""
    coloured(tmp_path, "{n:03}.png", (9, 90, 200), 150, spread=8)
    for number in (0, 17, *range(40, 52), 149):
        (tmp_path / f"{number:03}.png").write_text("no picture")
    return as_images(tmp_path, ReadOptions())


@forks
def test_processes_decode_what_threads_do_however_slowly_they_are_read(files, monkeypatch):
    monkeypatch.setattr("finegrain.models.decoding.batch_size_for", lambda *_: 16)
    settings = ModelSettings(backbone="resnet_mini", image_size=8, resize=10)
    pairs = zip(decoded_in_processes(files, settings, CPU, 2), decoded_batches(files, settings, CPU), strict=True)
    broken = 0
    for ours, plain in pairs:
        time.sleep(0.03)  # The processes run as far ahead as they may.
        assert torch.equal(ours.inputs, plain.inputs) and list(map(str, ours.errors)) == list(map(str, plain.errors))
        broken += len(ours.errors) - len(ours.inputs)
    assert broken == 15


@forks
def test_a_file_that_has_changed_is_named_as_plainly_from_a_process(files, tmp_path):
    hashed, settings = files.hashed(), ModelSettings(backbone="resnet_mini", image_size=8)
    (tmp_path / "100.png").write_bytes((tmp_path / "101.png").read_bytes() + b" ")
    plain = faults_of(list, decoded_batches(hashed, settings, CPU))
    assert "100.png" in plain and faults_of(list, decoded_in_processes(hashed, settings, CPU, 2)) == plain
    assert not multiprocessing.active_children()


@forks
def test_many_cores_hash_and_check_in_processes_unless_a_file_is_open(files, tmp_path, monkeypatch):
    def found():
        source = files.sources[""]
        prints = inspect(source, source.records(()), "here", Faults(), skips=True)[2]
        return files.hashed().table.hash.tolist(), prints.digests, prints.views.tobytes()

    with_threads = found()
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setattr("finegrain._util.parallel.usable_cores", lambda: 4)
    monkeypatch.setattr("finegrain._util.parallel._FEWEST_FILES", 100)
    monkeypatch.delattr("finegrain._util.parallel.in_threads")
    assert found() == with_threads
    with Image.open(tmp_path / "001.png") as picture:
        assert (files.processes(150), as_images([picture], ReadOptions()).processes(150)) == (3, 0)


@forks
def test_no_process_is_left_when_the_network_fails_or_one_of_them_is_killed(files):
    settings = ModelSettings(backbone="resnet_mini", image_size=8)
    with pytest.raises(ZeroDivisionError) as kept:
        list(run_batches(lambda _: 1 / 0, decoded_in_processes(files.joined(files), settings, CPU, 2)))
    assert kept.traceback and not multiprocessing.active_children()
    with pytest.raises(RunError, match="more memory"):
        list(in_processes(os._exit, 4, 2, 2))


@forks
def test_processes_end_when_their_parent_is_killed():
    script = "for _ in in_processes(int, 9, 2, 2): os.kill(os.getpid(), 9)"
    script = f"import os; from finegrain._util.parallel import in_processes\n{script}"
    # The output ends only when the last process that holds it has.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == -9


def test_the_next_batch_is_fetched_before_the_device_is_waited_for():
    events = []

    class Result(int):
        def cpu(self):
            events.append(f"wait {self}")

    def batches():
        for count in (1, 2):
            events.append(f"fetch {count}")
            yield Decoded(torch.zeros(count), [])

    def run(inputs):
        events.append(f"run {len(inputs)}")
        return {"": Result(len(inputs))}

    events.extend("read" for _ in run_batches(run, batches()))
    assert events == ["fetch 1", "run 1", "fetch 2", "wait 1", "run 2", "read", "wait 2", "read"]


def test_each_block_learns_at_a_share_of_the_rate_of_the_next():
    network = network_of(METHODS.parse("baseline"), backbone="test_vit", image_size=32)
    groups = build_optimizer(network, TrainSettings(layer_decay=0.5)).param_groups
    shares = {weight: group["share"] for group in groups for weight in group["params"]}
    blocks = blocks_of(network.backbone.net)
    assert [shares[next(block.parameters())] for block in blocks[::-1]] == [0.5**n for n in range(len(blocks))]
    assert shares[network.backbone.net.pos_embed] == 0.5 ** len(blocks) and shares[next(network.head.parameters())] == 1
