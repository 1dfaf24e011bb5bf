"""Pictures as cameras, microscopes and network drives leave them."""

import io
import struct

import cv2
import numpy as np
import pytest
from builders import faults_of, make_split, photo_folder, picture, write
from PIL import Image

import finegrain
from finegrain.data.decode import decode
from finegrain.data.finding import find_pictures
from finegrain.study.splits.manifest import read_picture


def encoded(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP"])
def test_a_turned_picture_is_upright_and_whole(kind, orientation):
    upright = np.asarray(picture(size=(80, 40), seed=0))
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [upright.swapaxes(0, 1), np.rot90(upright), np.rot90(upright, 2).swapaxes(0, 1), np.rot90(upright, -1)]
    (exif := Image.Exif())[274] = orientation
    content = encoded(Image.fromarray(stored[orientation - 1]), kind, exif=exif, lossless=True)
    assert np.array_equal(decode(content, None), upright)
    assert np.array_equal(decode(Image.open(io.BytesIO(content)), None, (50, 5, 80, 20)), upright[5:20, 50:])


@pytest.mark.parametrize("tag", [struct.pack("<HHII", 6, 10, 1, 56), struct.pack("<HHI4s", 0, 2, 4, b"2.2")])
def test_an_odd_exif_tag_does_no_harm(tag):
    first = struct.pack("<HHHIIHHIII", 2, 274, 3, 1, 6, 34853, 4, 1, 38, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + b"\1\0" + tag + struct.pack("<Iii", 0, -5, 1)
    assert decode(encoded(picture(size=(40, 20), seed=0), "JPEG", exif=exif), None).shape == (40, 20, 3)


def test_heic_is_read():
    pillow_heif = pytest.importorskip("pillow_heif")
    image = picture(size=(64, 48), seed=0)
    pillow_heif.from_pillow(image).save(stream := io.BytesIO(), quality=95)
    assert np.abs(decode(stream.getvalue(), None).astype(int) - np.asarray(image)).mean() < 6


@pytest.mark.parametrize(("low", "high", "channels"), [(0, 1023, 1), (29300, 29700, 1), (0, 4095, 3)])
def test_narrow_16_bit_data_keeps_its_greys_in_one_range_per_source(tmp_path, caplog, low, high, channels):
    rng = np.random.default_rng(0)
    for number in range(24):
        values = rng.integers(low, high + 1 if number else (low + high) // 2, (8, 8, channels)).astype(np.uint16)
        (tmp_path / f"deep/{number % 2}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / f"deep/{number % 2}/{number}.png"), values)
    split = make_split(tmp_path, {"kind": "folder", "root": "deep"}, levels=["class"])
    assert "over 8 bits are read with" in caplog.text
    stored = finegrain.load_split(tmp_path / "split0")
    assert stored.hierarchy.source.value_range == pytest.approx((low, high), abs=0.01 * (high - low))
    pixels = {row.id: read_picture(row, stored.sources, None) for row in stored.manifest.itertuples()}
    assert len(np.unique(list(pixels.values()))) > 200
    assert pixels["0/0.png"].max() <= 129  # The dim picture stays dim.

    whole = make_split(tmp_path, {"kind": "folder", "root": "deep", "value_range": [0, 65535]}, levels=["class"])
    assert whole.fingerprint != split.fingerprint
    recipe = {
        "hierarchy": "split0/hierarchy.yaml",
        "model": {"backbone": "resnet_mini", "image_size": 8, "freeze": "all"},
    }
    run = finegrain.train(write(tmp_path / "recipe.yaml", recipe), tmp_path / "run")
    test = run.optional("verdicts").query("set == 'test'")
    found = finegrain.predict(
        finegrain.export(run, tmp_path / "detector"), [tmp_path / "deep" / key for key in test.id]
    )
    assert found.novelty.tolist() == pytest.approx(test.novelty.tolist(), rel=1e-2, abs=1e-3)


def test_files_that_are_passed_over_are_counted_and_a_drives_own_are_not(tmp_path, caplog):
    photo_folder(tmp_path, [("a",), ("a", "@eaDir", "0.png"), ("#recycle",)], 1)
    picture(seed=1).convert("1").save(tmp_path / "a/x.pbm")
    picture(tmp_path / "a/x.pnm")
    for name in ("a.CR2", "b.cr2", "notes", "Thumbs.db"):
        write(tmp_path / "a" / name, "")
    found = find_pictures(tmp_path)
    assert [path.name for path in found] == ["0.png", "x.pbm", "x.pnm"]
    assert all(decode(path.read_bytes(), None).shape == (36, 48, 3) for path in found)
    assert "passed over 3 files not named as pictures: 2 .cr2, 1 with no extension" in caplog.text
    assert "lowest value" in faults_of(make_split, tmp_path, {"kind": "folder", "root": "a", "value_range": [9, 1]})
