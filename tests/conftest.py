import copy
import gc
import logging
import os
import shutil
from functools import partial

import pytest
import torch
from builders import tiny_recipe

import finegrain
from finegrain._util import plotting
from finegrain.cli import main
from finegrain.models import cost
from finegrain.study.report import canvas

torch.set_num_threads(1)  # The trained weights then do not depend on the number of cores.
gc.set_threshold(200_000)  # torch and its kin make millions of objects, which every full collection walks through.
plotting._STYLE["pdf.fonttype"] = 3  # Embedding TrueType would take half of a report's time.
cost.measure_latency = partial(cost.measure_latency, seconds=0)  # Hundreds of runs would each time themselves.


def pytest_collection_finish():
    gc.freeze()


BROWSERS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["FINEGRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("FINEGRAIN_DATA", None)


@pytest.fixture(scope="module", autouse=True)
def _figures_as_svg_alone(request):
    """The page embeds the SVG. The other two formats take most of a report's time, so only its own tests draw them."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in ("test_report.py", "test_paper_report.py"):
            patch.setattr(canvas, "FORMATS", {"svg": canvas.FORMATS["svg"]})
        yield


@pytest.fixture(scope="session")
def trained(tmp_path_factory, _own_cache):
    """A small run that has learnt something. Tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("trained")
    hierarchy = {"source": {"kind": "silhouettes", "per_class": 40}, "val_fraction": 0.35}
    model = {"backbone": "resnet_mini", "image_size": 32}
    recipe = tiny_recipe(folder, hierarchy, model=model, train={"epochs": 6, "lr": 5e-3, "batch_size": 16})
    return finegrain.train(recipe, folder / "run")


@pytest.fixture
def fitted(fitted_once):
    """A module's world and detector. The world is a copy, so that what a test draws does not depend on those before."""
    world, *others = fitted_once
    return copy.deepcopy(world), *others


@pytest.fixture
def cli(capsys):
    """Runs a command, and returns its exit code and all that it printed."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        logging.getLogger("finegrain").setLevel(logging.NOTSET)
        printed = capsys.readouterr()
        return stopped.value.code, printed.out + printed.err

    return call


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, downloads):
    from playwright.sync_api import sync_playwright

    if not (program := next(filter(None, map(shutil.which, BROWSERS[request.param])), None)):
        pytest.skip(f"{request.param} is not installed")
    with sync_playwright() as driver:
        channel = {"channel": "moz-firefox"} if request.param == "firefox" else {}
        yield getattr(driver, request.param).launch(executable_path=program, downloads_path=downloads, **channel)
