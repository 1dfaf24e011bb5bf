"""Users' models in `evaluate_model`, however they are wrapped."""

import copy

import numpy as np
import pytest
import torch
from builders import faults_of, make_split, scorer_of
from PIL import Image
from torch import nn

import finegrain
from finegrain.scores.base import head_logits
from finegrain.study.splits.manifest import read_picture

pytestmark = pytest.mark.xdist_group("wrapped")


class Then(nn.Module):
    def __init__(self, net, last):
        super().__init__()
        self.net, self.last = net, last

    def forward(self, images):
        return self.last(self.net(images))


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A split of eleven known classes named by numbers, and a model that has learnt them."""
    folder, rng = tmp_path_factory.mktemp("wrapped"), np.random.default_rng(0)
    for name in range(1, 13):
        look = rng.integers(40, 215, (2, 2, 3)).repeat(4, 0).repeat(4, 1)
        (folder / f"k/{name}").mkdir(parents=True)
        for number in range(12):
            Image.fromarray((look + rng.normal(0, 20, look.shape)).clip(0, 255).astype("u1")).save(
                folder / f"k/{name}/{number}.png"
            )
    split = make_split(folder, {"kind": "folder", "root": "k"}, levels=["c"], holdout={"c": [5]}, duplicates="exact")
    rows = split.manifest[split.manifest.set == "train"]
    images = torch.tensor(np.stack([read_picture(row, split.sources, None) for row in rows.itertuples()])).permute(
        0, 3, 1, 2
    )
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(32, 11))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            net((images / 255 - 0.5) / 0.25), torch.tensor(split.labels())[: len(rows)]
        ).backward()
        optimizer.step()
    return split, net.eval()


@pytest.fixture
def evaluate(given, tmp_path):
    def evaluate(model, **options):
        options = {"image_size": 8, "mean": [0.5] * 3, "std": [0.25] * 3, "scores": ["energy", "knn"]} | options
        return finegrain.evaluate_model(model, given[0], tmp_path / str(len(list(tmp_path.iterdir()))), **options)

    return evaluate


def as_convolution(net):
    head = nn.Conv2d(32, 11, 1)
    head.load_state_dict({"weight": net[-1].weight[..., None, None], "bias": net[-1].bias})
    return nn.Sequential(net[:-1], nn.Unflatten(1, (32, 1, 1)), head, nn.Flatten())


WRAPPINGS = {
    "tuple": lambda net: Then(net, lambda z: (z.softmax(1), z)),
    "dict": lambda net: Then(net, lambda z: {"other": z * 0, "logits": z}),
    "half": lambda net: copy.deepcopy(net).half(),
    "compiled": lambda net: torch.compile(Then(net, lambda z: z), backend="eager"),
    "convolution": as_convolution,
    "quantised": lambda net: torch.ao.quantization.quantize_dynamic(net, {nn.Linear}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_wrapped_model_gives_the_plain_ones_scores(given, evaluate, name):
    plain, found = (evaluate(model).scores for model in (given[1], WRAPPINGS[name](given[1])))
    assert found.knn.tolist() == pytest.approx(plain.knn.tolist(), abs=0.01)
    assert found.energy.tolist() == pytest.approx(plain.energy.tolist(), abs=0.6 if name == "quantised" else 0.05)


def test_a_temperature_is_part_of_the_linear_head(given, evaluate):
    saved = scorer_of(evaluate(Then(given[1], lambda z: z / 1.5), scores=["vim"])).saved
    torch.testing.assert_close(head_logits(saved.outputs.features.double(), saved.head).float(), saved.outputs.logits)


@pytest.mark.parametrize("last", [lambda z: z.softmax(1), lambda z: z.log_softmax(1), torch.sigmoid, nn.LogSigmoid()])
def test_what_is_no_logit_is_refused(given, evaluate, last):
    assert "probabilities. Leave out its last" in faults_of(evaluate, Then(given[1], last))


def test_features_may_be_named_or_computed(given, evaluate):
    named, computed = (
        evaluate(given[1], features=own).scores.knn for own in ("1", lambda x: given[1][:2](x).mean(dim=(2, 3)))
    )
    assert named.equals(computed)
    assert not named.equals(evaluate(given[1]).scores.knn)
    assert "no module 'pool'" in faults_of(evaluate, given[1], features="pool")
    headless = nn.Sequential(nn.Conv2d(3, 11, 8), nn.Flatten())
    assert "features=" in faults_of(evaluate, headless)


def test_another_order_of_the_classes_is_noticed(given, evaluate):
    names = [lineage[0] for lineage in given[0].classes]
    numbers = sorted(map(int, names))
    model = Then(given[1], lambda z: z[:, [names.index(str(number)) for number in numbers]])
    assert "classes=['1', '2', '3', '4', '6'" in "".join(evaluate(model).warnings())
    stated = evaluate(model, classes=numbers)
    assert (stated.warnings(), stated.metrics.value[0]) == ([], 1)


def test_one_channel_works_and_an_error_gives_its_cause(given, evaluate):
    grey = nn.Sequential(nn.Conv2d(1, 4, 4, 4), nn.Flatten(), nn.Linear(16, 11))
    assert "knn" in evaluate(grey, mean=[0.5], std=[0.5]).scores
    assert "takes 32 x 32" in faults_of(evaluate, nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 11)))
    fault = faults_of(evaluate, Then(given[1], lambda z: z.missing))
    assert ("AttributeError" in fault, "image_size" in fault) == (True, False)
