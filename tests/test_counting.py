"""Counts, probabilities and suggestions, on simulated classes with a known truth."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import TINY, coloured, faults_of, write
from simulated import Classes
from sklearn.calibration import calibration_curve

import finegrain
from finegrain import Detector
from finegrain.review.clusters import cluster_heap

pytestmark = pytest.mark.xdist_group("counting")
CLASSES = 12


def lineage_of(label):
    return (f"branch{label % 3}", f"kind{label:02}")


@pytest.fixture(scope="module")
def fitted_once():
    world = Classes(CLASSES, 24, 0.6)
    features, labels = world.draw(50)
    return world, Detector.fit(features, list(map(lineage_of, labels)), levels=["branch", "kind"])


def counted(world, detector, checked=0, shift=0.0, unknown=0, samples=8):
    """The table of samples of 300, with the truth beside it."""
    known = [world.rng.choice(CLASSES, 300 - unknown, p=world.rng.dirichlet([0.3] * CLASSES)) for _ in range(samples)]
    labels = np.concatenate([world.rng.permutation([*own, *world.rng.integers(20, 24, unknown)]) for own in known])
    names = np.arange(samples).repeat(300)
    checks = {row: lineage_of(label) for row, label in enumerate(labels) if row % 300 < checked}
    table = detector.count(world._rows(labels) + shift, names, checked=checks)
    truths = (
        pd.Series([f"kind{label:02}" if label < CLASSES else "unknown" for label in labels])
        .groupby(names)
        .value_counts()
    )
    return table.assign(truth=[truths.get(key, 0) for key in zip(table["sample"], table.label, strict=True)])


def held(table):
    return ((table.low <= table.truth) & (table.truth <= table.high))[table.truth > 0].mean()


def test_estimates_beat_plain_counts_and_their_intervals_hold(fitted):
    table = counted(*fitted)
    assert list(table)[:6] == ["sample", "label", "counted", "estimate", "low", "high"] and len(table) == 8 * 13
    assert table.groupby("sample")[["counted", "estimate"]].sum().to_numpy() == pytest.approx(300)
    assert (table.estimate - table.truth).abs().sum() < 0.75 * (table.counted - table.truth).abs().sum()
    assert (
        held(table) >= 0.9
        and (table.low[table.truth == 0] > 0).mean() <= 0.05 < (table.counted[table.truth == 0] > 0).mean()
    )
    assert table.presence.eq("present").equals(table.low > 0)


def test_checks_make_intervals_hold_at_a_new_site_and_shrink_them(fitted):
    world, detector = fitted
    shift = 0.9 * world.rng.normal(size=24).astype(np.float32)
    blind, some = (counted(world, detector, checked, shift, unknown=30) for checked in (0, 80))
    more = counted(world, detector, 80 + int(some.checks_to_halve.median()), shift, unknown=30)
    assert held(blind) < 0.8 and held(some) >= 0.88 and held(more) >= 0.88
    assert (more.high - more.low).mean() / (some.high - some.low).mean() == pytest.approx(0.5, abs=0.15)
    whole = counted(world, detector, 300, shift, unknown=30, samples=1)
    assert whole.low.tolist() == whole.high.tolist() == whole.estimate.tolist() == whole.truth.tolist()


def test_objects_and_levels_are_counted(fitted):
    world, detector = fitted
    features, _ = world.draw(4, frames=5)
    samples, groups = np.arange(240) // 120, np.arange(240) // 5 % 24
    objects = detector.count(features, samples, groups=groups, checked={0: "kind00", 1: ("branch0", "kind00")})
    assert objects.groupby("sample").counted.sum().tolist() == [24, 24] and objects.checked.max() == 1
    classes, branches = (detector.count(features, samples, level=level) for level in (None, "branch"))
    sums = classes.groupby(["sample", classes.lineage.str.partition("/")[0]]).estimate.sum()
    assert sums.loc[list(zip(branches["sample"], branches.lineage, strict=True))].tolist() == pytest.approx(
        branches.estimate
    )
    assert "different labels" in faults_of(detector.count, features, groups=groups, checked={0: "kind00", 1: "kind01"})
    assert "positions from 0 to 239" in faults_of(detector.count, features, checked={240: "kind00"})
    assert "samples: there are 2" in faults_of(detector.count, features, ["a", "b"])


def test_probabilities_are_calibrated(fitted):
    world, detector = fitted
    features, labels = world.draw(400)
    table, names = detector.predict(features), [lineage_of(label)[1] for label in labels]
    assert list(table)[-4:-1] == ["probability", "second", "second_probability"]
    for choice, chance in ((table.nearest, table.probability), (table.second, table.second_probability)):
        found, said = calibration_curve(choice == names, chance, n_bins=8, strategy="quantile")
        assert np.abs(found - said).mean() < 0.04


def test_suggestions_are_doubtful_or_new_and_never_labelled_already(fitted):
    world, detector = fitted
    features, labels = world.draw(60)
    world.means[CLASSES] += 2
    heap = np.concatenate([features, world.unknown(1, 60), detector.examples.features[:100].numpy()])
    chosen = np.array(detector.suggest(heap, 60))
    is_wrong = detector.predict(features).nearest != [lineage_of(label)[1] for label in labels]
    assert len(set(chosen)) == 60 and chosen.max() < 780 and (chosen >= 720).any()
    assert is_wrong[chosen[chosen < 720]].mean() > 2 * is_wrong.mean()
    assert len(detector.suggest(heap[:5], 60)) == 5


def test_a_heap_falls_into_pure_clusters():
    features, labels = Classes(8, 32, 0.9).draw(100)
    clusters = cluster_heap(torch.tensor(features))[0]
    table = pd.crosstab(clusters[clusters >= 0], labels[clusters >= 0])
    assert table.max(axis=1).sum() > 0.9 * len(labels) and len(table) <= 3 * 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counting")
    for number, (name, colour) in enumerate(
        {"red": (200, 50, 50), "green": (50, 200, 50), "=blue": (50, 50, 200)}.items()
    ):
        coloured(folder / "photos" / ("warm" if name == "red" else "cold") / name, "{n}.png", colour, 25, spread=8)
        for net in (1, 2):
            coloured(
                folder / f"nets/net{net}",
                f"n{net}_{name[-3:]}{{n}}.png",
                tuple(net + v for v in colour),
                4 * net + number,
                spread=8,
            )
    finegrain.fit(folder / "photos", folder / "detector", levels="tone,colour", effort="quick", set=TINY)
    return folder


def test_the_command_writes_tables_and_a_figure_however_samples_are_named(folder, tmp_path, cli):
    code, printed = cli(
        "count", folder / "detector", folder / "nets", "--sample", "folder", "--out", tmp_path / "counts.csv"
    )
    assert code == 0 and "Counted 42 pictures in 2 samples" in printed and "assume" in printed
    table = pd.read_csv(tmp_path / "counts.csv")
    assert table.groupby("sample").counted.sum().to_dict() == {"net1": 15, "net2": 27} and "'=blue" in set(table.label)
    assert pd.read_csv(tmp_path / "counts_by_tone.csv").label.tolist() == ["cold", "warm", "unknown"] * 2
    assert (tmp_path / "counts.pdf").read_bytes().startswith(b"%PDF") and (tmp_path / "counts.png").is_file()
    rows = "".join(f"{file};{file.parent.name}\n" for file in sorted(folder.glob("nets/*/*")))
    for images, sample in ((folder / "nets", r"n(\d)_"), (write(tmp_path / "list.csv", f"Path;Net\n{rows}"), "net")):
        assert (
            finegrain.count(folder / "detector", images, sample=sample).estimate.round(4).tolist()
            == table.estimate.tolist()
        )
    assert "names no sample for 42" in faults_of(finegrain.count, folder / "detector", folder / "nets", sample="haul")


def test_checks_come_from_a_table_and_corrections_alone_are_refused(folder, tmp_path):
    rows = "".join(f"{file},green\n" for file in folder.glob("nets/net1/*"))
    table = finegrain.count(
        folder / "detector", folder / "nets/net1", checked=write(tmp_path / "c.csv", f"path,colour\n{rows}")
    )
    assert table.set_index("label").low.to_dict() == {"=blue": 0, "green": 15, "red": 0, "unknown": 0}
    finegrain.predict(folder / "detector", folder / "nets", tmp_path / "v.csv")
    assert "no random draw" in faults_of(
        finegrain.count, folder / "detector", folder / "nets", checked=tmp_path / "v.csv"
    )


def test_add_takes_the_table_of_suggest_and_sets_no_threshold_by_it(folder, tmp_path, cli):
    assert cli("suggest", folder / "detector", folder / "nets", "--count", 6, "--out", tmp_path / "next.csv")[0] == 0
    pd.read_csv(tmp_path / "next.csv").assign(confirmed="yes").to_csv(tmp_path / "seen.csv", index=False)
    known = (pd.read_csv(tmp_path / "seen.csv").verdict == "known").sum()
    estimate = finegrain.add(folder / "detector", tmp_path / "seen.csv", tmp_path / "more").estimate
    assert known > 0 and (estimate["pictures"], estimate["judged"]) == (75 + known, 75)


EXPORT = """object_id\timg_file_name\tobject_lat\tobject_annotation_status\tobject_annotation_person_name\tobject_annotation_category\tobject_annotation_category_id\tobject_annotation_hierarchy\tobjid
[t]\t[t]\t[f]\t[t]\t[t]\t[t]\t[f]\t[t]\t[f]
007\t{red}\t-43.50\tvalidated\tA. Name\tgreen\t12\tliving>green\t1
008\t{green}\t-43.50\tpredicted\t\tred\t34\tliving>red\t2
009\t{red}\t-43.50\t\t\t\t\t\t3
"""  # noqa: E501


def test_an_ecotaxa_export_comes_back_with_its_validated_rows_untouched(folder, tmp_path):
    files = {name: folder / f"photos/{tone}/{name}/3.png" for tone, name in (("warm", "red"), ("cold", "green"))}
    export, out = write(tmp_path / "ecotaxa_export.tsv", EXPORT.format(**files)), tmp_path / "ecotaxa_new.tsv"
    finegrain.predict(folder / "detector", export, out, format="ecotaxa")
    given, written = ([line.split("\t") for line in file.read_text().splitlines()] for file in (export, out))
    assert written[:3] == [line[:7] for line in given[:3]]
    assert [line[3:] for line in written[3:]] == [["predicted", "", "green", "12"], ["predicted", "", "red", "34"]]
    assert "named like" in faults_of(
        finegrain.predict, folder / "detector", export, tmp_path / "x.tsv", format="ecotaxa"
    )


def test_a_camtrap_package_gets_observations_by_machine_beside_its_own(folder, tmp_path):
    (tmp_path / "media").symlink_to(folder / "photos")
    media = [
        "m1,d1,2020-05-30T02:57:37+02:00,media/warm/red/3.png,image/png",
        "m2,d1,2020-05-30T03:00:00Z,a.mp4,video/mp4",
    ]
    write(tmp_path / "media.csv", "\n".join(["mediaID,deploymentID,timestamp,filePath,fileMediatype", *media]))
    header = "observationID,deploymentID,mediaID,eventStart,eventEnd,observationLevel,observationType,scientificName"
    write(
        tmp_path / "observations.csv",
        f"{header}\no1,d1,,2020-05-30T00:00:00Z,2020-05-30T09:00:00Z,event,animal,Sus scrofa\n",
    )
    finegrain.predict(folder / "detector", tmp_path, tmp_path / "new/observations.csv", format="camtrap-dp")
    table = pd.read_csv(tmp_path / "new/observations.csv", dtype=str)
    theirs, ours = (row.dropna().to_dict() for _, row in table.iterrows())
    assert len(table.columns) == 28 and theirs["scientificName"] == "Sus scrofa" and table.observationID.is_unique
    assert {
        "mediaID": "m1",
        "observationLevel": "media",
        "observationType": "animal",
        "scientificName": "red",
    }.items() <= ours.items()
    assert ours["classificationMethod"] == "machine" and 0 <= float(ours["classificationProbability"]) <= 1
    for name in ("eventStart", "eventEnd", "classificationTimestamp"):
        assert pd.to_datetime(ours[name], format="%Y-%m-%dT%H:%M:%S%z").tzinfo


def test_verdicts_become_folders_of_links(folder, tmp_path):
    table = finegrain.predict(folder / "detector", folder / "photos", tmp_path / "sorted", format="folders")
    links = {str(link.resolve()): link.parent.relative_to(tmp_path / "sorted") for link in tmp_path.rglob("*.png")}
    known = table[table.verdict == "known"]
    assert len(links) == 75 and [links[path].as_posix() for path in known.path] == known.lineage.tolist()
    assert "not an empty folder" in faults_of(
        finegrain.predict, folder / "detector", folder / "nets", tmp_path / "sorted", format="folders"
    )
