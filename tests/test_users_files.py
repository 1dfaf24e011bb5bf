"""Files as people save them give the split of the clean file, or an error that names the cause."""

import os
import shutil
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pytest
from builders import faults_of, make_split, photo_folder, write
from PIL import Image
from stand_ins import write_aircraft

import finegrain
from finegrain._util import spreadsheets as workbooks
from finegrain._util.tables import read_table
from finegrain._util.yaml import read_document
from finegrain.data.decode import PictureError, decode

LEAVES = [("Saab", "NA"), ("Saab", "None"), ("Bréguet", "007"), ("Bréguet", "747")]
HEADER = ["path", "maker", "model", "split", "xmin", "ymin", "xmax", "ymax"]
ROWS = [
    [f"{maker}/{model}/{number}.png", maker, model, part, "1.5", "2", "40.25", "30"]
    for maker, model in LEAVES
    for number, part in enumerate(["train", "train", "val", "test"])
]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
TABLES = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25").encode(),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("40.25", '"40,25"').encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and empty rows": ("Fleet, 2026\n\n" + CLEAN.replace("\n", "\n,,,\n\n")).encode(),
    "Excel's separator line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "header case and spaces": CLEAN.replace("path,maker", " Path , MAKER").replace(",Saab,", ", Saab ,", 3).encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "validation": CLEAN.replace(",val,", ",Validation,").encode(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "another order": "".join(",".join(row[::-1]) + "\n" for row in [HEADER, *ROWS[::-1]]).encode(),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my photos")
    photo_folder(folder, LEAVES, 4)
    return folder


def table_split(photos, file):
    source = {"kind": "table", "root": str(photos), "file": str(file)}
    return make_split(file.parent, source, levels=["maker", "model"], holdout={"model": "007"})


@pytest.fixture(scope="module")
def clean(photos, tmp_path_factory):
    split = table_split(photos, write(tmp_path_factory.mktemp("clean") / "labels.csv", CLEAN))
    assert split.classes == [("Bréguet", "747"), ("Saab", "NA"), ("Saab", "None")]
    assert set(split.manifest.box) == {(2, 2, 40, 30)}
    return split.fingerprint


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_the_clean_split(photos, clean, tmp_path, form):
    (tmp_path / "labels.csv").write_bytes(TABLES[form])
    assert table_split(photos, tmp_path / "labels.csv").fingerprint == clean


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Labels")
    for row in (["The fleet"], [], HEADER, *([*row[:4], 1.5, 2, 40.25, 30.0] for row in ROWS)):
        sheet.append(row)
    for (cell,) in sheet["C12:C19"]:
        cell.value, cell.number_format = int(cell.value), "000"
    sheet.merge_cells("B4:B11")
    sheet["XFD1048576"].number_format = "0.0"
    return book


def test_a_workbook_gives_the_clean_split(photos, clean, tmp_path):
    workbook().save(tmp_path / "labels.XLSX")
    assert table_split(photos, tmp_path / "labels.XLSX").fingerprint == clean


def test_a_faulty_workbook_is_named(photos, tmp_path, monkeypatch):
    book, file = workbook(), tmp_path / "labels.xlsx"
    book["Labels"]["C5"] = "#N/A"
    book.save(file)
    assert "labels.xlsx:5: model is #N/A, a formula that failed" in faults_of(table_split, photos, file)
    book.active.append(HEADER)
    book.save(file)
    assert "the sheets 'Sheet', 'Labels' each have a column 'path'" in faults_of(table_split, photos, file)
    with zipfile.ZipFile(file) as whole, zipfile.ZipFile(tmp_path / "entity.xlsx", "w") as changed:
        for name in whole.namelist():
            entity = b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'
            changed.writestr(name, whole.read(name).replace(b"<worksheet", entity))
    assert "not a readable workbook" in faults_of(table_split, photos, tmp_path / "entity.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    assert "unpacks to over 1,000 bytes" in faults_of(table_split, photos, file)
    assert "not a readable workbook" in faults_of(table_split, photos, write(file, CLEAN))


@pytest.mark.parametrize("spelling", ["saab", "Sa ab", "Sa\u00a0ab", "Saab\u200b", "Ｓaab"])
def test_two_spellings_are_never_two_classes(photos, tmp_path, spelling):
    file = write(tmp_path / "labels.csv", CLEAN.replace(",Saab,", f",{spelling},", 4))
    assert "differ only in case, spaces or Unicode form" in faults_of(table_split, photos, file)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("id;a;b\nx;1,234;0,5", 1.234),
        ("id;a;b\nx;1.234;0.5", 1.234),
        ("id,a,b\nx,1.234,7", 1.234),
        ("id;a;b\nx;1,234;7", None),
        ("id;a;b\nx;1.234;7", None),
        ("id;a;b\nx;1.234;0,5", None),
        ("id\ta\tb\nx\t1,234\t0.5", None),
        ("id;a;b\nx;1.234,5;0,5", None),
    ],
)
def test_a_mark_that_may_be_one_of_thousands_is_not_guessed(tmp_path, text, value):
    table = read_table(write(tmp_path / "t.csv", text), ["id"])
    assert table.number(table.rows[0][1]["a"]) == value


def test_scores_from_a_spreadsheet_give_the_same_metrics(tmp_path):

    write_aircraft(tmp_path)
    split = finegrain.split("fgvc-aircraft", tmp_path / "split", data=tmp_path)
    scores = split.manifest[["id"]].assign(mine=np.random.default_rng(0).normal(size=len(split.manifest)).round(6))
    scores.to_csv(tmp_path / "clean.csv", index=False)
    scores["id"] = [int(key) if key.isdecimal() else key.replace("/", "\\") for key in scores.id]
    scores.to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    scores.to_excel(tmp_path / "book.xlsx", index=False, startrow=2)
    files = ("clean.csv", "german.csv", "book.xlsx")
    clean, *others = (finegrain.metrics(tmp_path / file, split, tmp_path / file[:4]).metrics for file in files)
    assert [clean.equals(other) for other in others] == [True, True]


def test_yaml_reads_alike_however_it_was_saved(tmp_path):
    text = "a: &shared {lr: 3e-4, names: [No, 2020-01-01]}\t# why\r\nb:\t{<<: *shared, lr: 1}\r\nc:\t[x,\ty]\t\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode("utf-8-sig"))
    names = {"names": ["No", "2020-01-01"]}
    expected = {"a": {"lr": "3e-4"} | names, "b": {"lr": "1"} | names, "c": ["x", "y"]}
    assert read_document(tmp_path / "a.yaml").data == expected
    tabbed = write(tmp_path / "b.yaml", "a:\n\tb:\n\t\t- name: x\n\t\t\tp: 1\n\t\n\tc: 2\n")
    assert read_document(tabbed).data == {"a": {"b": [{"name": "x", "p": "1"}], "c": "2"}}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_is_past_a_limit_is_refused(tmp_path):
    laughs = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
    merges = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 20))
    for text in (laughs, merges):
        assert "aliases expanded" in faults_of(read_document, write(tmp_path / "a.yaml", text))
    assert "over 4,000,000 bytes" in faults_of(read_document, write(tmp_path / "a.yaml", "a: " + "x" * 4_000_000))
    for number in range(30):
        write(tmp_path / f"{number}.yaml", f"extends: {number + 1}.yaml")
    assert "over 20 deep" in faults_of(finegrain.check, tmp_path / "0.yaml")
    with pytest.raises(PictureError, match="more than 150,000,000 pixels"):
        decode(b"P5 13000 13000 255 ", (8, 8))


def test_a_folder_as_it_comes_gives_the_clean_sets(photos, tmp_path):
    def sets(root):
        manifest = make_split(tmp_path, {"kind": "folder", "root": str(root)}, levels=["maker", "model"]).manifest
        return manifest.groupby(["lineage", "set"]).size().to_dict()

    messy = shutil.copytree(photos, tmp_path / "mes données")
    for junk in (
        ".DS_Store",
        "Saab/NA/._0.png",
        "Saab/NA/Thumbs.db",
        "Saab/.ipynb_checkpoints/0.png",
        "__MACOSX/0.png",
    ):
        write(messy / junk, "junk")
    forms = [("0.JPG", "JPEG"), ("un été.png", "WEBP"), ("2.bmp", "BMP"), ("3.TIF", "TIFF")]
    for number, (name, form) in enumerate(forms):
        Image.open(messy / f"Saab/NA/{number}.png").save(messy / "Saab/NA" / name, form)
        (messy / f"Saab/NA/{number}.png").unlink()
    (messy / "Bréguet").rename(tmp_path / "elsewhere")
    (messy / unicodedata.normalize("NFD", "Bréguet")).symlink_to(tmp_path / "elsewhere")
    (messy / "Saab/loop").symlink_to(messy)
    before = {path: os.stat(path).st_mtime_ns for path, _, _ in os.walk(messy)}
    for path in before:
        os.chmod(path, 0o555)
    assert sets(messy) == sets(photos)
    assert before == {path: os.stat(path).st_mtime_ns for path in before}  # The administrator may write all the same.
    for path in before:
        os.chmod(path, 0o755)
    write(messy / "Saab/NA/phone.HEIC", "ftypheic")
    assert "phone.HEIC: the image is broken (it is none of JPEG, PNG" in faults_of(sets, messy)
