"""`bases/best` and `bases/fast`, on tiny backbones with random weights."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from builders import ROOT, faults_of, scorer_of, tiny_recipe, write
from PIL import Image
from stand_ins import tiny_backbones

import finegrain
from finegrain._util.paths import cache_folder
from finegrain.data.lineage import VERDICTS
from finegrain.models.backbones.base import Backbone
from finegrain.models.backbones.build import build_backbone
from finegrain.models.backbones.int8 import HAS_GRAPH, quantised
from finegrain.models.graphs import onnx_model, onnx_session, without_idle_masks
from finegrain.models.settings import ModelSettings
from finegrain.study.results.run import Run
from finegrain.study.splits.manifest import read_picture

pytestmark = pytest.mark.xdist_group("best")
CATALOGUE = "maker,variant\n" + "".join(
    f"{maker},{maker} {family}{tail}\n"
    for maker in ("Plank", "Swift", "Delta", "Moth")
    for family in (100, 200)
    for tail in "ABC"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best")
    write(folder / "all.csv", CATALOGUE)
    model = {
        "backbone": [f"hf:{path}" for path in tiny_backbones(folder)],
        "image_size": 32,
        "readout": ["class", "patches"],
    }
    scores = ["relative_discriminant", {"name": "class_names", "catalogue": "all.csv"}]
    scores.append({"name": "combined", "of": ["relative_discriminant", "class_names"]})
    keys = {"extends": "bases/best", "model": model, "train": {}, "scores": scores, "detector": {"prohoc": True}}
    run = finegrain.train(
        tiny_recipe(folder, {"source": {"kind": "silhouettes", "per_class": 16}}, **keys), folder / "run"
    )
    finegrain.export(run, folder / "detector", thumbnails=True)
    for row in run.split.manifest[~run.split.manifest.set.isin(["train", "val"])][::3].itertuples():
        image = Image.open(io.BytesIO(run.split.sources[row.origin].read(row.path)))
        (folder / "new").mkdir(exist_ok=True)
        image.resize((97, 75)).save(folder / f"new/{row.Index:04}.jpg")
    return folder


def backbone_of(name, **keys):
    return build_backbone(
        ModelSettings.model_validate({"backbone": name, "image_size": 32, "freeze": "all"} | keys)
    ).eval()


def test_the_read_outs_are_the_models_own_tokens(folder):
    images, every = torch.rand(2, 3, 32, 32), ["class", "patches", "blocks"]
    ours = backbone_of(f"hf:{folder}/dinov2", readout=every).members[0]
    theirs = transformers.AutoModel.from_pretrained(folder / "dinov2")(
        ours.normalise(images), output_hidden_states=True
    )
    blocks = [torch.layer_norm(tokens[:, 0], [16]) for tokens in theirs.hidden_states[1:4]]
    expected = [theirs.pooler_output, theirs.last_hidden_state[:, 1:].mean(dim=1), *blocks]
    torch.testing.assert_close(ours(images), torch.cat(expected, dim=1))

    ours = backbone_of("test_vit", pretrained=False, readout=every).members[0]
    assert isinstance(ours.net, timm.models.VisionTransformer)
    tokens = ours.net.forward_features(ours.normalise(images))
    torch.testing.assert_close(ours(images)[:, :128], torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
    assert ours.widths == [64, 64, 192]

    ours = backbone_of("test_vit", pretrained=False, readout=["early_class", "early_patches"]).members[0]
    del ours.net.blocks[3:]
    seen = []
    ours.net.blocks[1].register_forward_hook(lambda block, given, tokens: seen.append(torch.layer_norm(tokens, [64])))
    torch.testing.assert_close(ours(images), torch.cat([seen[0][:, 0], seen[0][:, 1:].mean(dim=1)], dim=1))


def test_each_part_weighs_the_same_and_each_backbone_has_its_own_cache_entry(folder, monkeypatch):
    features = scorer_of(Run.open(folder / "run")).known.train.features
    totals = [part.var(dim=0, correction=0).sum().item() for part in features.split([24, 24, 16, 16], dim=1)]
    assert totals == pytest.approx([20] * 4, rel=1e-3)
    monkeypatch.delattr("finegrain.models.features.pixel_inputs")
    changes = {"model.backbone": f"hf:{folder}/dinov2", "scores": "msp"}
    assert "msp" in finegrain.train(folder / "recipe.yaml", folder / "alone", set=changes).scores


def test_class_names_is_the_models_own_zero_shot_odds_and_is_reported_apart(folder):
    run, names = Run.open(folder / "run"), pd.read_csv(folder / "all.csv").variant.tolist()
    rows = run.split.manifest[run.split.manifest.set != "train"][:6]
    model, tokenizer = (
        kind.from_pretrained(folder / "siglip") for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    pixels = torch.tensor(np.stack([read_picture(row, run.split.sources, (32, 32)) for row in rows.itertuples()]))
    tokens = tokenizer(
        [f"a photo of a {name.lower()}" for name in names], padding="max_length", max_length=8, return_tensors="pt"
    )
    logits = model(tokens.input_ids, pixels.permute(0, 3, 1, 2) / 127.5 - 1).logits_per_image.detach()
    is_trained = torch.tensor([name in [leaf[-1] for leaf in run.split.classes] for name in names])
    expected = logits[:, ~is_trained].logsumexp(dim=1) - logits[:, is_trained].logsumexp(dim=1)
    assert run.scores.class_names[:6].tolist() == pytest.approx(
        expected.tolist(), abs=0.02 * float(logits.std()) + 1e-3
    )
    verdicts = run.optional("verdicts")
    assert set(verdicts.suggestion[verdicts.verdict == "novel"]) <= set(np.array(names)[~is_trained.numpy()])

    page = finegrain.report(run, folder / "report").read_text()
    plain, named = (
        set(pd.read_csv(folder / f"report/tables/{p}scores.csv").score.dropna()) for p in ("", "catalogue_")
    )
    assert (plain, named) == ({"relative_discriminant"}, {"class_names", "combined"})
    assert all(words in page for words in ("another protocol", "ProHOC", "doubtful training labels", "names no maker"))
    assert len(pd.read_csv(folder / "run/doubtful_labels.csv")) == (run.split.manifest.set == "train").sum()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.freeze": "none"}, "need `freeze: all`"),
        ({"method": "mc_dropout"}, "lda fits a head"),
        ({"train.optimizer": "lbfgs", "detector.novel": "msp"}, "reads more than features"),
        ({"scores": [{"name": "class_names", "catalogue": "none.csv"}]}, "neither a file"),
        ({"scores": "class_names"}, "needs a `catalogue`"),
        ({"model": {"backbone": "resnet_mini", "readout": "class"}}, "text tower"),
    ],
)
def test_what_cannot_work_is_refused_before_training(folder, changes, message):
    assert message in faults_of(finegrain.check, folder / "recipe.yaml", set=changes)


def test_every_form_of_a_picture_gets_one_answer_from_any_thread(folder):
    detector, paths = finegrain.Detector.load(folder / "detector"), sorted(folder.glob("new/*"))[:8]
    expected = detector.predict(paths)
    forms = [[p.read_bytes() for p in paths], list(map(Image.open, paths)), np.stack([Image.open(p) for p in paths])]
    with ThreadPoolExecutor(4) as pool:
        tables = [
            *pool.map(detector.predict, [*forms, detector.embed(paths)]),
            pd.concat(pool.map(detector.predict, paths)),
        ]
    for table in tables:
        assert table.answer.tolist() == expected.answer.tolist()
        assert table.novelty.tolist() == pytest.approx(expected.novelty.tolist(), rel=1e-3, abs=1e-3)
    assert list(expected)[9:14] == ["nearest", "novelty", "p_value", "error", "suggestion"]
    assert detector.predict([b"junk", paths[0]]).verdict.tolist() == ["", expected.verdict[0]]
    assert detector.predict(b"junk", groups=["a"]).error[0].startswith("it is none of")
    assert "pictures[0] is a float64 array" in faults_of(detector.predict, np.zeros((9, 9, 3)))
    assert "is broken" in faults_of(detector.embed, b"junk")
    assert finegrain.predict(folder / "detector", paths, group_by=r"^(\d\d)").pictures.sum() == 8


def test_a_picture_is_embedded_once_across_a_kill_and_across_commands(folder, tmp_path, monkeypatch):
    expected, seen, run = finegrain.predict(folder / "detector", folder / "new"), [], Backbone.frozen_part

    def dying(backbone, images):
        if sum(seen) == 20 and 0 not in seen:
            seen.append(0)
            raise KeyboardInterrupt
        seen.append(len(images))
        return run(backbone, images)

    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path / "cache"))
    (
        monkeypatch.setattr("finegrain.models.features._CPU_SHARD_ROWS", 10),
        monkeypatch.setattr(Backbone, "frozen_part", dying),
    )
    with pytest.raises(KeyboardInterrupt):
        finegrain.predict(folder / "detector", folder / "new")
    pd.testing.assert_frame_equal(finegrain.predict(folder / "detector", folder / "new"), expected, rtol=1e-3)
    finegrain.discover(folder / "detector", folder / "new", tmp_path / "review")
    assert sum(seen) == 2 * len(expected)  # There are two backbones.
    assert not cache_folder("images").exists()


@pytest.mark.parametrize("inference", ["bf16", "int8"])
def test_cheap_arithmetic_stays_near_fp32_and_ignores_the_batch(folder, monkeypatch, inference):
    monkeypatch.setattr("finegrain.models.backbones.engines.has_bf16", lambda device: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    exact, cheap = (backbone_of(f"hf:{folder}/dinov2", inference=own) for own in ("fp32", inference))
    images = torch.rand(5, 3, 32, 32) * torch.tensor([1, 0.1, 1, 0.5, 0]).view(-1, 1, 1, 1)
    with torch.no_grad():
        found, expected = cheap.frozen_part(images), exact.frozen_part(images)
        assert torch.equal(found[1:2], cheap.frozen_part(images[1:2]))
        assert 0 < (found - expected).norm() < 0.03 * expected.norm()
        if inference == "int8":  # Without onnxruntime, torch does the same sums.
            assert (quantised(exact.net)(exact.normalise(images)) - found).norm() < 0.2 * (found - expected).norm()
    assert cheap.digest() != exact.digest()


@pytest.mark.parametrize("hidden", [None, "nothing", "a row"])
def test_a_graph_loses_its_attention_mask_only_if_that_hides_nothing(hidden):
    mask = None if hidden is None else torch.ones(4, 4, dtype=torch.bool)
    if hidden == "a row":
        mask[0], mask[1, 2] = False, False

    class Attention(torch.nn.Module):
        def forward(self, tokens):
            return torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, mask)

    tokens = torch.randn(1, 2, 4, 8)
    graph = onnx_model(Attention(), tokens, "tokens", ["mixed"], None)
    (before,) = onnx_session(graph.SerializeToString()).run(None, {"tokens": tokens.numpy()})
    graph = without_idle_masks(graph)
    assert np.array_equal(onnx_session(graph.SerializeToString()).run(None, {"tokens": tokens.numpy()})[0], before)
    assert any(node.op_type in ("Add", "Where") for node in graph.graph.node) == (hidden == "a row")


@pytest.mark.parametrize("base", ["best", "fast"] if HAS_GRAPH else ["best"])
def test_the_onnx_graph_of_pictures_gives_the_answers_of_predict(folder, base):
    import onnxruntime

    model = {"backbone": f"hf:{folder}/dinov2", "inference": "int8"}
    changes = {"model": model | {"resize": 36, "depth": 2}, "scores": "msp"}
    run = folder / "run" if base == "best" else finegrain.train(folder / "recipe.yaml", folder / "fast", set=changes)
    out = finegrain.export(run, folder / f"onnx-{base}", onnx=True)
    session, detector = onnxruntime.InferenceSession(out / "pictures.onnx"), finegrain.Detector.load(out)
    sizes = [(97, 75), (20, 27), (640, 33)]
    pictures = [
        np.asarray(Image.open(path).resize(sizes[n % 3])) for n, path in enumerate(sorted(folder.glob("new/*")))
    ]
    outputs, table = [session.run(None, {"pictures": own[None]}) for own in pictures], detector.predict(pictures)
    assert [VERDICTS[own[0][0]] for own in outputs] == table.verdict.tolist()
    assert ["/".join(detector.classes[own[1][0]][: own[2][0]]) for own in outputs] == table.lineage.tolist()
    assert np.median(np.abs([own[3][0] for own in outputs] - table.novelty)) < 1e-3 * table.novelty.std()
    assert not (out / "thumbnails.safetensors").exists()


def test_a_detector_in_bf16_is_saved_for_onnx_in_fp32_and_stays_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr("finegrain.models.backbones.engines.has_bf16", lambda device: True)
    monkeypatch.setattr("finegrain.detector.onnx.write_onnx", lambda detector, *_: checked.append(detector))
    pictures, checked = np.random.default_rng(0).integers(255, size=(24, 8, 8, 3), dtype=np.uint8), []
    keys = {"model": {"backbone": "resnet_mini", "pretrained": False, "image_size": 8, "inference": "auto"}}
    detector = finegrain.Detector.fit(pictures, [0, 1] * 12, effort="quick", set=keys)
    loaded = finegrain.Detector.load(detector.save(tmp_path / "detector", onnx=True))
    kinds = [each.encoder.network.backbone.arithmetic for each in (detector, loaded, *checked)]
    assert kinds == ["bf16", "fp32", "fp32"]


def test_add_takes_folders_and_needs_neither_the_run_nor_the_catalogue(folder, tmp_path, cli):
    detector = shutil.copytree(folder / "detector", tmp_path / "detector")
    before = {path: path.read_bytes() for path in detector.iterdir()}
    for number, path in enumerate(sorted(folder.glob("new/*"))[:15]):
        place = tmp_path / "labels" / ["Moth/Moth 100/Moth 100A", "plank 100a", "irrelevant"][number // 5]
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place)
    code, printed = cli("add", detector, tmp_path / "labels", "--out", tmp_path / "bigger")
    assert code == 0
    assert all(
        words in printed for words in ("New class Moth/Moth 100/Moth 100A: 5", "More of Plank/", "Irrelevant: 5")
    )
    assert before == {path: path.read_bytes() for path in detector.iterdir()}
    assert json.loads((tmp_path / "bigger/detector.json").read_text())["names"]["score"]["catalogue"] == "catalogue.csv"
    assert "Moth 100A" not in set(finegrain.predict(tmp_path / "bigger", folder / "new").suggestion)
    assert "never changed" in cli("add", detector, tmp_path / "labels", "--out", detector)[1]
    write(tmp_path / "labels/Moth 7/a.jpg", "")
    assert "needs a name at each level" in cli("add", detector, tmp_path / "labels", "--out", tmp_path / "other")[1]


def test_a_detector_that_cannot_learn_says_what_to_do(folder, trained, tmp_path):
    tuned = finegrain.export(trained, tmp_path / "tuned")
    assert "frozen backbone" in faults_of(finegrain.add, tuned, folder / "new", tmp_path / "new")
    released = ROOT / "tests/fixtures/v1-transformers4/dinov2"
    assert "finegrain export RUN" in faults_of(finegrain.add, released, folder / "new", tmp_path / "new")
    assert len(finegrain.discover(released, folder / "new", tmp_path / "page")) == len(list(folder.glob("new/*")))
