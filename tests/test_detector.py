import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from builders import LEAVES, faults_of, tiny_recipe, write

import finegrain
from finegrain import Detector
from finegrain.data.lineage import VERDICTS
from finegrain.detector.ancestors import PathAncestors
from finegrain.detector.rule import Rule
from finegrain.detector.thresholds import Calibration, Threshold, novel_limit, rejections_allowed, shortage
from finegrain.models.outputs import Outputs
from finegrain.scores.hierarchical import node_numbers
from finegrain.study.evaluate.verdicts import validation_roles
from finegrain.study.results.verdicts import verdict_table


def save_pictures(run, folder, step=7):
    """Some evaluated images as files, and the run's own verdicts on them."""
    rows = run.split.manifest[run.split.manifest.set != "train"].reset_index(drop=True)[::step]
    folder.mkdir()
    for row in rows.itertuples():
        (folder / f"{row.Index:05}.bmp").write_bytes(run.split.sources[row.origin].read(row.path))
    return run.optional("verdicts")[::step].reset_index(drop=True)


def onnx_outputs(folder, pictures):
    import onnxruntime

    detector = Detector.load(folder)
    images = np.stack(list(detector.encoder.decoded(detector.read(pictures))))
    session = onnxruntime.InferenceSession(folder / "detector.onnx")
    outputs = session.run(None, {"images": images.transpose(0, 3, 1, 2).astype(np.float32) / 255})
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))


def test_a_detector_stands_alone_and_agrees_with_its_run_and_with_onnx(trained, tmp_path, cli):
    expected = save_pictures(trained, tmp_path / "pictures")
    run = shutil.copytree(trained.folder, tmp_path / "run")
    assert cli("export", run, "--out", tmp_path / "detector", "--onnx")[0] == 0
    shutil.rmtree(run)
    assert cli("predict", tmp_path / "detector", tmp_path / "pictures", "--out", tmp_path / "v.csv")[0] == 0
    found = pd.read_csv(tmp_path / "v.csv", keep_default_na=False)
    assert list(found)[:3] == ["path", "verdict", "label"]
    is_fresh = expected.set != "val"  # A calibration image may lie right on a threshold.
    assert found[is_fresh][["verdict", "label"]].equals(expected[is_fresh][["verdict", "label"]])
    assert {"known", "novel"} <= set(found.verdict)
    assert found.discriminant.to_numpy() == pytest.approx(expected.discriminant.to_numpy(), rel=1e-3)
    single = finegrain.predict(tmp_path / "detector", found.path.iloc[-1])
    assert (single.verdict[0], single.knn_p[0]) == (found.verdict.iloc[-1], pytest.approx(found.knn_p.iloc[-1]))

    graph, classes = onnx_outputs(tmp_path / "detector", tmp_path / "pictures"), trained.split.classes
    assert np.array(VERDICTS)[graph["verdict"]][is_fresh].tolist() == found.verdict[is_fresh].tolist()
    answers = [
        "/".join(classes[best][:depth]) for best, depth in zip(graph["class_index"], graph["depth"], strict=True)
    ]
    assert np.array(answers)[is_fresh].tolist() == found.lineage[is_fresh].tolist()


def test_a_pruned_split_ensemble_exports_to_onnx(tmp_path):
    method = {"name": "split_ensemble", "groups": 3, "threshold": 1}
    run = finegrain.train(
        tiny_recipe(tmp_path, method=method, detector={"novel": "subtask_confidence"}), tmp_path / "run"
    )
    expected = save_pictures(run, tmp_path / "pictures")
    graph = onnx_outputs(finegrain.export(run, tmp_path / "detector", onnx=True), tmp_path / "pictures")
    assert graph["novel_score"] == pytest.approx(expected.subtask_confidence.to_numpy(), abs=1e-3)


@pytest.mark.parametrize(("images", "accept"), [(39, 0.95), (200, 0.95), (60, 0.8)])
def test_both_tests_together_accept_the_promised_share(images, accept):
    rng, shares = np.random.default_rng(0), []
    for _ in range(2000):
        novel, foreign = novel_limit(torch.tensor(rng.random(images)), accept, reserved=1), rng.random(images).max()
        shares.append(float(novel * foreign))  # Independent uniform scores: the hardest case, and exact.
    assert accept - 0.003 <= np.mean(shares) <= accept + 0.005
    test = Threshold(torch.tensor(3.0), torch.tensor([1.0, 2, 2, 3]))
    assert test.p_values(torch.tensor([0.0, 2, 2.5, 9])).tolist() == [1, 0.8, 0.4, 0.2]


def test_too_few_calibration_images_are_named():
    assert [rejections_allowed(images, 0.95) for images in (18, 19, 39)] == [0, 1, 2]
    assert "that needs 39" in shortage(38, 0.95)
    assert shortage(39, 0.95) is None


def test_images_that_chose_anything_do_not_calibrate(trained, tmp_path):
    selection, calibrates = validation_roles(trained.split, 0.5)
    is_val = trained.split.manifest.set == "val"
    assert not (selection & calibrates).any()
    assert (selection | calibrates).equals(is_val)
    assert trained.info["detector"]["calibration_images"] == calibrates.sum()

    last = finegrain.train(tiny_recipe(tmp_path, train={"epochs": 2, "checkpoint": "last"}), tmp_path / "run")
    folders = [finegrain.export(last, tmp_path / novel, novel=novel) for novel in ("msp", "temperature")]
    counts = [json.loads((folder / "detector.json").read_text())["calibration_images"] for folder in folders]
    assert counts == [26, 13]


def test_an_answer_stops_at_the_deepest_sure_ancestor():
    limit = Threshold(torch.tensor(1.0), torch.empty(0))
    rule = Rule(
        LEAVES, None, None, Calibration(limit, limit), PathAncestors(node_numbers(LEAVES), torch.tensor([0.2, 0.2]))
    )
    rows = [[0.5, 0.4, 0.05], [0.5, 0.4, 0.05], [0.5, 0.1, 0.35], [0.5, 0.1, 0.1], [0.5, 0.4, 0.05], [0.5, 0.4, 0.05]]
    logits = torch.tensor([[*row, 0, *[(1 - sum(row)) / 4] * 4] for row in rows]).log()
    novel, foreign = torch.tensor([1.0, 2, 2, 2, 0, torch.nan]), torch.tensor([1.0, 0, 0, 0, 2, 0])
    verdicts, _, depths = rule.decide(Outputs(logits=logits), limit.rejects(novel), foreign)
    assert (verdicts.tolist(), depths.tolist()) == ([0, 1, 1, 1, 2, 1], [3, 2, 1, 0, 0, 2])


def test_fall_back_is_scored_against_the_deepest_trained_ancestor(trained):
    rows = trained.scores
    parents = pd.DataFrame({"verdict": "novel", "lineage": [lineage[:2] for lineage in rows.lineage]})
    table = verdict_table(trained.split, parents).set_index("set")
    assert table.tree_distance[["test", "L1", "L2", "L3"]].tolist() == [1, 2, 1, 0]
    assert table.fallback_accuracy[["test", "L1", "L2", "L3"]].tolist() == [0, 0, 0, 1]
    assert table.novel.tolist() == [1] * 5
    planks = verdict_table(trained.split, parents.assign(lineage=[("Plank",)] * len(rows))).set_index("set")
    assert planks.wrong_ancestor[["L1", "L2", "L3"]].tolist() == [1, 0, 1]


def test_a_run_without_holdouts_exports_and_reports(tmp_path):
    run = finegrain.train(tiny_recipe(tmp_path, {"holdout": {}, "true_ood": {}}), tmp_path / "run")
    assert len(Detector.load(finegrain.export(run, tmp_path / "detector")).classes) == 21
    assert "No class is held out" in finegrain.report(run, tmp_path / "report").read_text()


def test_predict_names_bad_input_and_overwrites_nothing_else(trained, tmp_path):
    detector = finegrain.export(trained, tmp_path / "detector")
    save_pictures(trained, tmp_path / "pictures", 200)
    labels = write(tmp_path / "labels.csv", "path,class\n")
    assert "may be your own" in faults_of(finegrain.predict, detector, tmp_path / "pictures", labels)
    write(tmp_path / "pictures/bad.jpg", "junk")
    assert "bad.jpg: the image is broken" in faults_of(
        finegrain.predict, detector, tmp_path / "pictures", tmp_path / "v.csv"
    )
    assert pd.read_csv(tmp_path / "v.csv").error.count() == 1
    info = json.loads((detector / "detector.json").read_text())
    write(detector / "detector.json", info | {"version": 99})
    assert "Upgrade" in faults_of(finegrain.predict, detector, tmp_path / "pictures")
