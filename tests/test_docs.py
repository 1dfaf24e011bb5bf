"""The manual's commands and examples run, and it names all that there is."""

import json
import re
import runpy
import shlex
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import timm
from builders import LEAVES, ROOT, TINY, photo_folder, picture, write
from stand_ins import tiny_backbones

import finegrain
from finegrain._util.devices import seeded
from finegrain.data.hierarchy import Hierarchy
from finegrain.data.sources import SOURCES
from finegrain.detector.options import fit_options
from finegrain.methods import METHODS
from finegrain.models.settings import ModelSettings
from finegrain.scores import SCORES
from finegrain.study.plan.recipe import Recipe
from finegrain.training.settings import TrainSettings


@pytest.fixture
def follow(tmp_path, monkeypatch, cli):
    """Does what a page says, in a folder with a user's pictures. A YAML block is saved as its first line says."""
    monkeypatch.chdir(tmp_path)
    for registry in (METHODS, SCORES):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    photo_folder(tmp_path / "photos", LEAVES, 7)
    for folder in ("new-photos", "other", "outliers"):
        photo_folder(tmp_path / folder, [()], 6)

    def follow(page, kinds=("python", "csv", "yaml", "sh"), without=()):
        names = {"__name__": "examples"}
        for kind, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if kind not in kinds or text.startswith(without):
                continue
            if kind == "python":
                exec(text, names)
            elif kind == "csv":
                write(tmp_path / "labels.csv", text)
            elif kind == "yaml":
                write(tmp_path / text.splitlines()[0].removeprefix("# "), text)
            lines = filter(None, text.replace("\\\n", "").splitlines() if kind == "sh" else ())
            for program, *words in map(partial(shlex.split, comments=True), lines):
                assert program in ("finegrain", "make", "pip", "python3", "source")  # .ci/release covers installing.
                if program == "finegrain":
                    searches = words[0] == "fit" and "--effort" not in words  # The search has tests of its own.
                    code, printed = cli(*words, *["--effort", "quick"] * searches)
                    assert code == 0, printed

    return follow


@pytest.fixture
def _quick_and_offline(monkeypatch, tmp_path):
    """Narrow networks with random weights stand in for the pretrained ones."""
    monkeypatch.setattr("finegrain.models.backbones.int8.HAS_GRAPH", False)  # Compiling is slow.
    create = timm.create_model
    names = "google/siglip-base-patch16-224", "facebook/dinov2-small"
    for folder, name in zip(tiny_backbones(tmp_path / "tiny"), names, strict=True):
        shutil.copytree(folder, tmp_path / name)  # transformers prefers a folder to the Hub.

    def stand_in(name, pretrained, **options):
        with seeded(0):
            return create("test_resnet", **options)

    monkeypatch.setattr(timm, "create_model", stand_in)


@pytest.mark.usefixtures("_quick_and_offline")
@pytest.mark.parametrize("pages", [["README.md"], ["docs/tutorial.md", "docs/study-tutorial.md"]], ids=str)
def test_the_commands_lead_from_photos_to_verdicts(follow, tmp_path, pages):
    for page in pages:
        follow(page)
    assert len((tmp_path / "out/verdicts.csv").read_text().splitlines()) == 7
    assert list(tmp_path.glob("out/*/report/figures/auroc_by_level.svg"))


@pytest.fixture
def workshop(follow, tmp_path, monkeypatch):
    """All that the pages on detectors name: a detector, more pictures, tables and boxes."""
    tiny = lambda _, given, *rest, **keys: fit_options("quick", TINY, *rest, **keys)  # noqa: E731
    monkeypatch.setattr(import_module("finegrain.api.fit"), "fit_options", tiny)
    leaves = [
        ("Boeing", "747", "747-4"),
        ("Boeing", "737", "737-8"),
        ("Airbus", "A380", "A380"),
        ("Airbus", "A320", "A319"),
    ]
    shutil.rmtree("photos")
    for number, (folder, count) in enumerate({"photos": 12, "sorted": 3, "site": 12}.items()):
        for place, leaf in enumerate(leaves):
            for n in range(count):
                picture(tmp_path.joinpath(folder, *leaf, f"burst{n}_{place}.png"), seed=1000 * number + 100 * place + n)
    for number, folder in enumerate(("junk", "heap", "more-photos", "examples", "specimens/a", "nets/a", "nets/b")):
        for n in range(12):
            picture(tmp_path / folder / f"{n}.png", seed=5000 + 100 * number + n)
    shutil.copytree("site/Boeing/747/747-4", "frames")
    shutil.copytree("frames", "new-frames")
    for name, folder in {"cases": "photos", "labels": "sorted", "site-b": "site"}.items():
        rows = [(path, *path.parts[1:4], path.name.split("_")[0]) for path in sorted(Path(folder).rglob("*.png"))]
        table = pd.DataFrame(rows, columns=["path", "level1", "level2", "class", "case"])
        table.iloc[:, : 5 if name == "cases" else 4].to_csv(f"{name}.csv", index=False)
    write(tmp_path / "wrong.csv", "path\nphotos/Boeing/747/747-4/burst0_0.png")
    write(tmp_path / "species-here.txt", "747-4\n737-8\nA319")
    frames = sorted(path.name for path in Path("frames").iterdir())
    boxes = [{"image_id": n, "category_id": kind, "bbox": [20 * kind, 2, 18, 30]} for n in range(12) for kind in (0, 1)]
    lists = {"images": [{"id": n, "file_name": name} for n, name in enumerate(frames)], "annotations": boxes}
    write(
        tmp_path / "annotations.json", json.dumps(lists | {"categories": [{"id": n, "name": "ab"[n]} for n in (0, 1)]})
    )
    found = [
        {"file": name, "detections": [{"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.5, 0.5]}]} for name in frames
    ]
    write(tmp_path / "megadetector.json", json.dumps({"detection_categories": {"1": "animal"}, "images": found}))
    return partial(follow, kinds=["sh"], without=("finegrain run", "finegrain export"))


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("fitting", "by-case/card.html"),
        ("unlabelled", "larger/pool.safetensors"),
        ("boxes", "verdicts.json"),
        ("deploying", "bursts.csv"),
        ("upkeep", "site-b/card.html"),
        ("counting", "next.csv"),
    ],
)
def test_the_commands_of_the_pages_on_detectors_run(workshop, page, result):
    if page in ("deploying", "upkeep", "counting"):
        finegrain.fit("photos", "detector")
    workshop(f"docs/{page}.md")
    assert Path(result).stat().st_size


def test_the_page_of_commands_is_up_to_date():
    assert (ROOT / "docs/commands.md").read_text() == runpy.run_path(str(ROOT / ".ci/command_reference.py"))["page"]()


def test_the_python_examples_run(follow, tmp_path):
    follow("docs/python.md")
    assert "from_centre" in (tmp_path / "out/smoothed/metrics.csv").read_text()
    assert "mine" in (tmp_path / "out/report/tables/comparison.csv").read_text()


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}, page


def test_the_manual_names_every_method_score_and_key():
    pages = {"methods": METHODS, "scores": SCORES, "hierarchies": [*SOURCES, *Hierarchy.model_fields]}
    pages["recipes"] = [*Recipe.model_fields, *ModelSettings.model_fields, *TrainSettings.model_fields]
    for page, names in pages.items():
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(rf"(`|\n){name}\b", text)] == []
