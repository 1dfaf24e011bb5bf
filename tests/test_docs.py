"""The manual's commands and examples run, and it names all that there is."""

import re
import shlex
import shutil
from functools import partial

import pytest
import timm
from builders import LEAVES, ROOT, photo_folder, write
from stand_ins import tiny_backbones

from finegrain._util.devices import seeded
from finegrain.data.hierarchy import Hierarchy
from finegrain.data.sources import SOURCES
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

    def follow(page):
        names = {"__name__": "examples"}
        for kind, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if kind == "python":
                exec(text, names)
            elif kind == "csv":
                write(tmp_path / "labels.csv", text)
            elif kind == "yaml":
                write(tmp_path / text.splitlines()[0].removeprefix("# "), text)
            lines = filter(None, text.splitlines() if kind == "sh" else ())
            for program, *words in map(partial(shlex.split, comments=True), lines):
                assert program in ("finegrain", "make", "pip", "python3", "source")  # .ci/release covers installing.
                if program == "finegrain":
                    code, printed = cli(*words)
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
