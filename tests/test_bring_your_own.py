import numpy as np
import pandas as pd
import pytest
import torch
from builders import faults_of, scorer_of, tiny_recipe
from torch import nn

import finegrain
from finegrain.methods import METHODS
from finegrain.scores import SCORES


def import_scores(table, trained, folder, **options):
    table.to_csv(folder / "scores.csv", index=False)
    return finegrain.metrics(folder / "scores.csv", trained.folder / "split", folder / "run", **options)


def test_scores_from_elsewhere_give_the_same_metrics(trained, tmp_path):
    table = trained.scores[trained.scores.set != "val"][["id", "prediction", "msp"]].assign(msp=lambda rows: -rows.msp)
    run = import_scores(table.sample(frac=1, random_state=0), trained, tmp_path, higher_is_known=True)
    expected = trained.metrics[(trained.metrics.score == "msp") | (trained.metrics.metric == "accuracy")]
    pd.testing.assert_frame_equal(run.metrics, expected.reset_index(drop=True))
    assert "made elsewhere" in finegrain.report([trained, run], tmp_path / "report").read_text()


def test_bare_scores_report_and_a_constant_one_warns(trained, tmp_path):
    run = import_scores(trained.scores[["id"]].assign(flat=1.0), trained, tmp_path)
    assert set(run.metrics.value[run.metrics.metric == "auroc"]) == {0.5}
    assert not {"accuracy", "oscr"} & set(run.metrics.metric)
    assert set(pd.read_parquet(run.folder / "scores.parquet").prediction) == {""}
    assert "same for every image" in finegrain.report(run, tmp_path / "report").read_text()
    assert "scores alone" in faults_of(finegrain.export, run, tmp_path / "detector")


def test_missing_repeated_and_non_finite_rows_are_named(trained, tmp_path):
    table = trained.scores[trained.scores.set != "val"][["id", "msp"]].reset_index(drop=True)
    ids = table.id.tolist()
    table.loc[1, "msp"], table.loc[2, "msp"] = np.nan, np.inf
    faulty = pd.concat([table[1:], table[3:4], pd.DataFrame({"id": ["stranger"], "msp": [0]})])
    message = faults_of(import_scores, faulty, trained, tmp_path)
    for part in (
        f"no row: '{ids[0]}'",
        f"csv:2: msp of '{ids[1]}'",
        "is 'inf'",
        f"'{ids[3]}' is repeated",
        "no id 'stranger'",
    ):
        assert part in message
    assert not (tmp_path / "run").exists()


def test_a_users_module_scores_as_our_own_network_does(trained, tmp_path):
    ours = scorer_of(trained).model[0]()
    head = nn.Linear(ours.backbone.width, ours.num_classes)
    head.load_state_dict({name: tensor.flip(0) for name, tensor in ours.head.linear.state_dict().items()})
    model, names = (
        nn.Sequential(ours.backbone.net, head).train(),
        [lineage[-1] for lineage in trained.split.classes[::-1]],
    )
    run = finegrain.evaluate_model(
        model, trained, tmp_path / "run", image_size=32, classes=names, scores=["msp", "odin"]
    )
    assert model.training
    assert run.scores.prediction.equals(trained.scores.prediction)
    assert run.scores.msp.to_numpy() == pytest.approx(trained.scores.msp.to_numpy(), abs=1e-3)
    scorer = scorer_of(trained)
    expected = scorer.values(scorer.fit(SCORES.parse("fdbd")), scorer.split.manifest.set != "train")
    assert finegrain.evaluate(run, "fdbd").scores.fdbd.to_numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("outputs", "last", "message"), [(21, nn.Identity(), "13 known"), (13, nn.Softmax(1), "probabilities")]
)
def test_a_module_that_does_not_fit_is_refused(trained, tmp_path, outputs, last, message):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, outputs), last)
    assert message in faults_of(finegrain.evaluate_model, model, trained, tmp_path / "run", image_size=8)


def test_a_users_method_and_score_run_from_a_recipe(tmp_path, monkeypatch):
    for registry in (METHODS, SCORES):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))

    @finegrain.register_method
    class Smoothed(finegrain.Method):
        name: str = "smoothed"
        amount: float = 0.1

        def losses(self, model, batch, rng):
            return {
                "smooth": nn.functional.cross_entropy(
                    model(batch.images).logits, batch.targets, label_smoothing=self.amount
                )
            }

    @finegrain.register_score
    class Length(finegrain.Score):
        name: str = "length"
        reads = ("features",)

        def compute(self, outputs, state):
            return -torch.linalg.vector_norm(outputs.features, dim=1)

    run = finegrain.train(
        tiny_recipe(tmp_path, method={"name": "smoothed", "amount": 0.2}, scores=["length"]), tmp_path / "run"
    )
    assert "loss_smooth" in run.history
    assert (run.scores.length < 0).all()
    assert "Did you mean 'amount'" in faults_of(finegrain.check, tmp_path / "recipe.yaml", set=["method.amont=1"])


def test_an_edited_score_is_computed_again_and_an_edited_method_is_another_run(tmp_path, monkeypatch):
    for registry in (METHODS, SCORES):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    cell = """
@finegrain.register_score
class Mine(finegrain.Score):
    name: str = "mine"
    def compute(self, outputs, state):
        return SIGN * outputs.logits[:, 0]

@finegrain.register_method
class Own(finegrain.Method):
    name: str = "own"
    def losses(self, model, batch, rng):
        return {"known": WEIGHT * model.criterion(model(batch.images).logits, batch.targets)}
"""

    def train(sign, weight):
        exec(cell.replace("SIGN", sign).replace("WEIGHT", weight), {"__name__": "notebook", "finegrain": finegrain})
        return finegrain.train(tiny_recipe(tmp_path, method="own", scores=["mine"]), tmp_path / "run").scores.mine

    assert train("1", "1").equals(-train("-1", "1"))
    assert "holds another run" in faults_of(train, "-1", "2")
