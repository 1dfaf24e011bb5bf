"""Classes never merge or change on their way in."""

import io
import os
import zipfile

import datasets
import pytest
from builders import faults_of, picture, write

import finegrain


def shard(path, labels, feature=None, seed=0, images=None):
    def encoded(number):
        stream = io.BytesIO()
        picture(seed=seed + number).save(stream, "BMP")
        return {"bytes": stream.getvalue(), "path": None}

    features = datasets.Features(image=datasets.Image(), label=feature or datasets.Value("int64"))
    columns = {"image": images or list(map(encoded, range(len(labels)))), "label": labels}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = datasets.Dataset.from_dict(columns, features).data.table
    datasets.arrow_writer.pq.write_table(table, path, compression="none", write_statistics=False)


def split_of(folder, **source):
    hierarchy = write(folder / "h.yaml", {"source": {"kind": "hub", "root": "data"} | source, "levels": ["label"]})
    return finegrain.split(hierarchy, folder / f"split{len(list(folder.glob('split*')))}")


def test_each_shard_names_its_own_labels(tmp_path):
    for number, names in enumerate((["cat", "dog"], ["owl", "cat"])):
        shard(tmp_path / f"data/{number}.parquet", [0, 1] * 5, datasets.ClassLabel(names=names), 100 * number)
    assert split_of(tmp_path).manifest.lineage.value_counts().to_dict() == {("cat",): 10, ("dog",): 5, ("owl",): 5}


def test_minus_one_and_lists_are_no_classes(tmp_path):
    shard(tmp_path / "data/0.parquet", [0, 1, -1] * 5)
    assert split_of(tmp_path).classes == [("0",), ("1",)]
    shard(tmp_path / "data/0.parquet", [[0], [1], [0, 1]] * 5, [datasets.Value("int64")])
    assert "row all/2: 'label' holds several values" in faults_of(split_of, tmp_path)


def test_config_chooses_a_folder(tmp_path):
    for number, config in enumerate(("fine", "coarse")):
        shard(tmp_path / f"data/{config}/0.parquet", [number, 5] * 5, seed=100 * number)
    assert split_of(tmp_path, config="coarse").classes == [("1",), ("5",)]
    assert "Did you mean 'fine'" in faults_of(split_of, tmp_path, config="fines")


def test_a_file_of_the_same_size_and_date_is_read_again(tmp_path):
    path, found = tmp_path / "data/0.parquet", []
    for seed in (0, 100):
        shard(path, [0, 1] * 5, seed=seed)
        os.utime(path, (1e9, 1e9))
        found.append((path.stat().st_size, set(split_of(tmp_path).manifest.digest)))
    assert (found[0][0], found[0][1] & found[1][1]) == (found[1][0], set())


def test_pictures_may_lie_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        for number in range(10):
            with archive.open(f"{number}.png", "w") as file:
                picture(seed=number).save(file, "PNG")
    images = [{"bytes": None, "path": f"zip://{number}.png::{tmp_path}/p.zip"} for number in range(10)]
    shard(tmp_path / "data/0.parquet", [0, 1] * 5, images=images)
    assert len(split_of(tmp_path).manifest) == 10


@pytest.mark.parametrize(("encoding", "names"), [("shift_jis", ["松", "西"]), ("cp1251", ["Кошка", "Собака"])])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding, names):
    for number in range(20):
        picture(tmp_path / f"{number}.png")
    text = "path,label\n" + "".join(f"{number}.png,{names[number % 2]}\n" for number in range(20))
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table = {"kind": "table", "root": ".", "file": "t.csv"}
    assert "`encoding`" in faults_of(split_of, tmp_path, **table)
    assert split_of(tmp_path, **table, encoding=encoding).classes == [(name,) for name in names]
    assert "no encoding 'cyrilic'" in faults_of(split_of, tmp_path, **table, encoding="cyrilic")
