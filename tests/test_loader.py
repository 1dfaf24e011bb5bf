"""The loader for fast devices, beside albumentations and the plain loader."""

import numpy as np
import pytest
import torch
from builders import coloured, network_of

from finegrain._util.rows import ArrayRows
from finegrain.data.arguments import as_images
from finegrain.data.augment import Augmenter, default_steps
from finegrain.data.device_augment import DeviceAugmenter
from finegrain.data.loader import Loader, TrainingBatches, as_input
from finegrain.data.reading import ReadOptions
from finegrain.methods import METHODS
from finegrain.models.backbones.readouts import blocks_of
from finegrain.models.decoding import decoded_in_workers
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


def test_workers_decode_what_threads_do(tmp_path):
    coloured(tmp_path, "{n}.png", (9, 90, 200), 70, spread=8)
    (tmp_path / "broken.png").write_text("no picture")
    images, settings = as_images(tmp_path, ReadOptions()), ModelSettings(backbone="resnet_mini", image_size=8)
    plain = images.decoded(settings.stored_size, settings.draft, settings.framing)
    assert list(map(repr, decoded_in_workers(images, settings, 1))) == list(map(repr, plain))


def test_each_block_learns_at_a_share_of_the_rate_of_the_next():
    network = network_of(METHODS.parse("baseline"), backbone="test_vit", image_size=32)
    groups = build_optimizer(network, TrainSettings(layer_decay=0.5)).param_groups
    shares = {weight: group["share"] for group in groups for weight in group["params"]}
    blocks = blocks_of(network.backbone.net)
    assert [shares[next(block.parameters())] for block in blocks[::-1]] == [0.5**n for n in range(len(blocks))]
    assert shares[network.backbone.net.pos_embed] == 0.5 ** len(blocks) and shares[next(network.head.parameters())] == 1
