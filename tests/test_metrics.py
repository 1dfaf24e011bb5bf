import runpy
import zlib

import numpy as np
import pytest
from builders import ROOT, write
from sklearn import metrics as sk

import finegrain
from finegrain.measures.classification import calibration_error
from finegrain.measures.detection import detection_estimates, detection_metrics
from finegrain.measures.intervals import Estimate, image_blocks
from finegrain.measures.pooling import mean_over_draws, mean_over_seeds
from finegrain.study.report.sorting import sort_into_studies


def test_fpr95_has_two_named_conventions():
    found = detection_metrics(np.arange(1, 21), [6, 19, 19.5, 21])
    assert (found["auroc"], found["fpr95"], found["fpr95_ood_positive"]) == (0.7875, 0.5, 0.75)
    assert found["detection_error"] == pytest.approx((0.05 + 0.5) / 2)


def test_constant_scores_are_chance():
    found = detection_metrics(np.zeros(900), np.zeros(100))
    assert (found["auroc"], found["aupr_out"], found["fpr95"]) == (0.5, pytest.approx(0.1), 1.0)


@pytest.mark.parametrize("seed", range(20))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    known, unknown = (rng.normal(mean, 1, rng.integers(5, 400)).round(seed % 4) for mean in (0, 1))
    scores, is_unknown = np.r_[known, unknown], np.r_[np.zeros(len(known)), np.ones(len(unknown))]

    def at_95(positive, values):
        false, true, _ = sk.roc_curve(positive, values, drop_intermediate=False)
        first = np.argmax(true >= 0.95 - 1e-12)
        return false[first], true[first]

    false, true = at_95(1 - is_unknown, -scores)
    expected = {
        "auroc": sk.roc_auc_score(is_unknown, scores),
        "fpr95": false,
        "fpr95_ood_positive": at_95(is_unknown, scores)[0],
        "aupr_in": sk.average_precision_score(1 - is_unknown, -scores),
        "aupr_out": sk.average_precision_score(is_unknown, scores),
        "detection_error": (1 - true + false) / 2,
    }
    assert detection_metrics(known, unknown) == pytest.approx(expected, abs=1e-9)
    assert detection_metrics(known + 1000, unknown + 1000) == pytest.approx(expected, abs=1e-9)


def test_oscr_is_the_area_under_its_curve():
    rng = np.random.default_rng(0)
    known, unknown, correct = rng.normal(0, 1, 80).round(1), rng.normal(1, 1, 50).round(1), rng.random(80) < 0.7
    thresholds = np.r_[-np.inf, np.unique(np.r_[known, unknown])]
    curve = [((unknown <= limit).mean(), (correct & (known <= limit)).mean()) for limit in thresholds]
    assert detection_metrics(known, unknown, correct)["oscr"] == pytest.approx(sk.auc(*zip(*curve, strict=True)))


@pytest.mark.parametrize("unknown", [[], [np.nan], [np.inf]])
def test_an_empty_or_non_finite_side_raises(unknown):
    with pytest.raises(ValueError, match="finite"):
        detection_metrics([1.0], unknown)


def test_calibration_error_weighs_bins_by_their_images():
    confidence, correct = np.array([0.9, 0.9, 0.9, 0.5]), np.array([True, True, False, True])
    assert calibration_error(confidence, correct) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)


def test_the_jackknife_equals_leaving_each_unit_out_by_hand():
    rng = np.random.default_rng(0)
    known, unknown, correct = rng.normal(0, 1, 60).round(1), rng.normal(1, 1, 45).round(1), rng.random(60) < 0.8
    blocks, nodes = np.arange(60) % 6, np.repeat(range(3), [5, 15, 25])
    for name, estimate in detection_estimates(known, unknown, blocks, nodes, correct).items():
        without_block = [detection_metrics(known[blocks != b], unknown, correct[blocks != b])[name] for b in range(6)]
        without_node = [detection_metrics(known, unknown[nodes != node], correct)[name] for node in range(3)]
        assert np.concatenate(estimate.left_out) == pytest.approx(without_block + without_node)


@pytest.mark.parametrize("classes", [5, 10])
def test_intervals_cover_the_auroc_of_new_classes(classes):
    from scipy.stats import norm

    rng, truth = np.random.default_rng(classes), norm.cdf(1.2 / np.sqrt(2 + 0.7**2))
    blocks, nodes = image_blocks(list(map(str, range(1000)))), np.repeat(range(classes), 100)
    covered, widths = 0, []
    for _ in range(300):
        unknown = rng.normal(rng.normal(1.2, 0.7, classes)[nodes], 1)
        low, high = detection_estimates(rng.normal(0, 1, 1000), unknown, blocks, nodes)["auroc"].interval()
        covered += low <= truth <= high
        widths.append(high - low)
    assert covered / 300 >= 0.9
    assert np.mean(widths) < 0.9 / np.sqrt(classes)


def test_a_perfect_result_still_has_an_interval():
    estimate = detection_estimates(np.zeros(50), np.ones(30), np.arange(50), np.arange(30) % 3)["auroc"]
    low, high = estimate.interval()
    assert 0.8 < low < 0.95
    assert high == 1


def test_a_paired_difference_cancels_what_the_methods_share():
    per_node = np.array([0.6, 0.7, 0.8, 0.9])
    first, second = Estimate(0.77, (per_node + [0.02, 0.021, 0.019, 0.02],)), Estimate(0.75, (per_node,))
    low, high = (first - second).interval("difference")
    assert 0.01 < low < 0.02 < high < 0.03
    assert first.interval()[0] < second.value


def test_pooling_adds_the_spread_of_the_repeats():
    from scipy.stats import sem, t

    values = [0.01, 0.05, 0.03]
    expected = t.interval(0.95, 2, np.mean(values), sem(values))
    assert mean_over_draws([Estimate(value) for value in values]).interval("difference") == pytest.approx(expected)
    sampled = [Estimate(value, (value + np.linspace(-0.01, 0.01, 9),)) for value in values]
    same = mean_over_seeds([sampled[2]] * 3).interval("difference")
    assert same == pytest.approx(sampled[2].interval("difference"))
    assert mean_over_seeds(sampled).interval("difference")[1] > same[1]


def test_more_draws_of_one_dataset_do_not_shrink_the_interval_to_nothing():
    rng, images = np.random.default_rng(0), np.linspace(-0.002, 0.002, 50)
    draws = [Estimate(value, (value + images, value + 3 * images)) for value in rng.normal(0, 0.05, 400)]

    def reach(
        count,
    ):
        low, high = mean_over_draws(draws[:count]).interval("difference")
        return (high - low) / 2

    assert reach(400) > 0.95 * reach(1)


@pytest.mark.parametrize("draws", [2, 5, 20])
@pytest.mark.parametrize("setup", ["fixed", "partly shared", "disjoint"])
def test_pooled_intervals_cover_the_truth_without_being_useless(setup, draws):
    found = runpy.run_path(ROOT / "benchmarks/coverage.py")["simulate"](setup, draws, per_draw=3, trials=200)
    assert min(found["covered"], found["difference covered"]) >= 0.9
    nodes = {"fixed": 3, "partly shared": min(8, 2 * draws), "disjoint": 3 * draws}[setup]
    assert found["width"] < 1.15 / np.sqrt(nodes)


def test_draws_that_hold_out_the_same_makers_add_nothing_about_makers(tmp_path):
    holdout = {"maker": ["Moth", "Gull", "Kite"], "variant": {"sample": 2}}
    path = write(tmp_path / "h.yaml", {"source": {"kind": "silhouettes", "per_class": 10}, "holdout": holdout})
    runs, widths = [], []
    for draw in range(2):
        split = finegrain.split(path, tmp_path / f"split{draw}", draw=draw)
        noise = [np.random.default_rng(zlib.crc32(key.encode())).normal() for key in split.manifest.id]
        shift = split.manifest.lineage.str[0].map({"Moth": 0.2, "Gull": 1.0, "Kite": 2.2}).fillna(0)
        split.manifest[["id"]].assign(s=noise + shift).to_csv(tmp_path / "s.csv", index=False)
        runs.append(finegrain.metrics(tmp_path / "s.csv", split, tmp_path / f"run{draw}", name="m"))
        low, high = sort_into_studies(runs)[0].entries[0].get(("test", "L1"), "auroc").interval()
        widths.append(high - low)
    assert widths[1] == pytest.approx(widths[0], rel=0.05)
