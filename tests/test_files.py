import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from builders import faults_of, picture, write
from PIL import Image

from finegrain._util.cache import cached_rows
from finegrain._util.io import atomic_path
from finegrain._util.tables import read_table, write_csv
from finegrain._util.yaml import read_document, write_document
from finegrain.data.decode import PictureError, decode
from finegrain.data.sources.download import download_archive


def test_names_stay_text_through_reading_and_writing(tmp_path):
    names = ["747", "007", "No", "1.10", "3e-4", "2020-01-01", "null", "F/A-18"]
    assert read_document(write(tmp_path / "a.yaml", f"names: [{', '.join(names)}]")).data == {"names": names}
    write_document(tmp_path / "b.yaml", {"names": names, **{name: name for name in names}})
    assert read_document(tmp_path / "b.yaml").data == {"names": names, **{name: name for name in names}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "a.yaml:3: 'a' is already set on line 1"),
        ("a:\n  b: 1\n\tc: 2", "a.yaml:3: not valid YAML"),
        ("- a", "key: value"),
        ("a: &a [*a]", "alias"),
        ("a: " + "[" * 500 + "]" * 500, "nesting"),
    ],
)
def test_faulty_yaml_is_named(tmp_path, text, message):
    assert message in faults_of(read_document, write(tmp_path / "a.yaml", text))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,class\n007.jpg,NA\né.jpg,None\n", "utf-8-sig"),
        ("My labels\r\n\r\n Path ;CLASS\r\n007.jpg;NA\r\n;\r\né.jpg;None\r\n", "cp1252"),
        ("path\tclass\n007.jpg\tNA\né.jpg\tNone", "utf-16"),
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    rows = [row for _, row in read_table(tmp_path / "t.csv", ["path", "class"]).rows]
    assert rows == [{"path": "007.jpg", "class": "NA"}, {"path": "é.jpg", "class": "None"}]


def test_a_spreadsheet_runs_no_class_name(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"name": ["=1+1", "-5"], "value": [-0.5, 1.0]}))
    assert (tmp_path / "t.csv").read_text() == "name,value\n'=1+1,-0.5\n-5,1.0\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = write(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_cached_rows_are_computed_once_and_again_when_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("FINEGRAIN_CACHE", str(tmp_path))
    computed = []

    def fetch(keys):
        def compute(positions):
            computed.extend(keys[position] for position in positions)
            return ([ord(keys[position])] for position in positions)

        return cached_rows(tmp_path / "rows", keys, (1,), np.int64, compute, "").take(range(len(keys)))[:, 0].tolist()

    assert (fetch("ab"), fetch("cbca")) == ([97, 98], [99, 98, 99, 97])
    assert computed == ["a", "b", "c"]
    for shard in tmp_path.glob("rows/*.npy"):
        shard.write_bytes(shard.read_bytes()[:-4])
    assert fetch("ca") == [99, 97]


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def test_every_pixel_format_decodes_to_the_same_picture():
    grey = picture(seed=0).convert("L")
    upright = Image.Exif()
    upright[0x0112] = 6
    forms = [
        encoded(grey.convert("P"), "PNG"),
        encoded(grey.convert("RGBA"), "PNG"),
        encoded(grey.convert("CMYK"), "TIFF"),
        encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG"),
        encoded(grey.rotate(90, expand=True), "JPEG", exif=upright, quality=98),
        encoded(grey, "WEBP", lossless=True),
    ]
    for content in forms:
        assert np.abs(decode(content, (36, 48)).astype(int) - np.asarray(grey)[..., None]).max() <= 3


def test_a_truncated_image_is_broken():
    with pytest.raises(PictureError, match="truncated"):
        decode(encoded(picture(seed=0, size=(400, 300)), "JPEG")[:-900], (16, 16))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()

        def serve(content):
            (tmp_path / "served" / "a.tar.gz").write_bytes(content)
            return f"http://127.0.0.1:{httpd.server_port}/a.tar.gz", hashlib.md5(content).hexdigest()

        yield serve
        httpd.shutdown()


def archive(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def test_download_fetches_aircraft_and_splits_it(tmp_path, server, cli):
    files = {f"top/data/images/{n}.jpg": encoded(picture(seed=n, size=(60, 60)), "JPEG") for n in range(6)}
    for place, part in enumerate(("train", "val", "test")):
        for level in ("manufacturer", "family", "variant"):
            files[f"top/data/images_{level}_{part}.txt"] = f"{2 * place} A 1\n{2 * place + 1} B 2\n".encode()
    url, md5 = server(archive(files))
    hierarchy = write(tmp_path / "h.yaml", {"source": {"kind": "fgvc_aircraft", "url": url, "md5": md5}})
    code, printed = cli("split", hierarchy, "--out", tmp_path / "split")
    assert code == 2
    assert "--download" in printed and "images_{manufacturer" in printed
    code, printed = cli("split", hierarchy, "--out", tmp_path / "split", "--download")
    assert code == 0
    assert "6 kept + 0 dropped" in printed


@pytest.mark.parametrize(
    ("content", "md5", "message"),
    [
        (b"<!DOCTYPE html><p>Quota exceeded", None, "web page"),
        (archive({"a.txt": b"a"}), "0" * 32, "checksum"),
        (archive({"../../outside.txt": b"a"}), None, "safely"),
    ],
    ids=["page", "checksum", "escape"],
)
def test_a_bad_download_leaves_nothing(tmp_path, server, content, md5, message):
    url, own = server(content)
    assert message in faults_of(download_archive, url, md5 or own, tmp_path / "data" / "set")
    assert not list((tmp_path / "data").iterdir())
