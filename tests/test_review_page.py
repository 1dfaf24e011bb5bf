"""The page of `discover` in Chromium, from opening it to `add` on the file that it gives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from builders import picture, write
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import finegrain
from finegrain.discovery.review.page import Reviewed, write_review

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.xdist_group("page"), pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]
ODD = '<img src=x onerror=alert(1)>"é"'


def write_class(folder, seed, count):
    """Pictures of one pattern under noise."""
    folder.mkdir(parents=True)
    rng, pattern = np.random.default_rng([seed, count]), np.asarray(picture(seed=seed), float)
    for number in range(count):
        noise = np.asarray(picture(seed=int(rng.integers(2**31))), float)
        Image.fromarray((0.8 * pattern + 0.2 * noise).astype(np.uint8)).save(folder / f"{number}.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for seed in range(8):
        write_class(folder / "photos" / f"maker{seed // 2}" / f"{ODD}{seed}", seed, 14)
        write_class(folder / "new" / f"old{seed}", seed, 3)
    for seed in range(20, 24):
        write_class(folder / "new" / f"{ODD}{seed}", seed, 9)
    source = {"kind": "folder", "root": "photos"}
    write(folder / "all.yaml", {"source": source, "levels": ["maker", "model"], "duplicates": "exact"})
    model = {"backbone": "resnet_mini", "image_size": 16, "inference": "fp32"}
    recipe = write(folder / "best.yaml", {"extends": "bases/best", "hierarchy": "all.yaml", "model": model})
    finegrain.export(finegrain.train(recipe, folder / "run"), folder / "detector", thumbnails=True)
    return folder


@pytest.fixture
def page():
    with sync_playwright() as driver:
        browser, faults = driver.chromium.launch(executable_path=CHROMIUM), []
        page = browser.new_context(offline=True).new_page()
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda fault: faults.append(fault))
        yield page
        assert not faults


def test_a_review_by_mouse_and_keyboard_becomes_a_bigger_detector(folder, page, cli):
    assert cli("discover", folder / "detector", folder / "new", "--out", folder / "review")[0] == 0
    table = pd.read_csv(folder / "review/verdicts.csv")
    sizes = table.cluster.value_counts().sort_index().tolist()
    assert len(sizes) == 4 and json.loads((folder / "review/summary.json").read_text())["drift_p"] < 0.01
    page.goto((folder / "review/index.html").as_uri())
    first, second, third, fourth = (page.locator(f"#group{number}") for number in range(4))
    expect(first.locator("aside")).to_contain_text(ODD)
    expect(first.locator("aside img")).to_have_count(4)
    assert page.wait_for_function("document.querySelector('.pictures img').naturalWidth > 0")

    first.get_by_label("maker", exact=True).fill("maker0")
    first.get_by_label("model", exact=True).fill("=new, é")
    page.keyboard.press("Enter")
    second.locator(".merge").focus()
    second.locator(".merge").select_option(label="Group 1: =new, é")
    expect(first.locator("h2")).to_contain_text(f"({sizes[0] + sizes[1]})")
    page.click("#undo")
    second.locator(".kind").select_option("known")
    second.locator(".known").focus()
    second.locator(".known").select_option(label=f"maker1 / {ODD}2")
    first.locator(".pictures img").first.click()
    page.click("#drop")

    third.locator(".pictures img").first.focus()
    for key in ("a", "i", "u", "Shift+Control+z"):
        page.keyboard.press(key)
    fourth.locator(".pictures img").first.focus()
    for key in ("ArrowRight", "Space", "i"):
        page.keyboard.press(key)

    page.reload()
    expect(page.locator("#status")).to_have_text(f"{sum(sizes[:3])} labelled")
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(labels := folder / "downloads/labels.csv")
    code, printed = cli("add", folder / "detector", labels, "--out", folder / "bigger")
    assert code == 0, printed
    assert f"New class maker0/=new, é: {sizes[0] - 1} picture" in printed
    assert f"More of maker1/{ODD}2: {sizes[1]} picture" in printed and f"Irrelevant: {sizes[2] + 1} picture" in printed
    after = finegrain.predict(folder / "bigger", folder / "new")
    assert (after.label[table.cluster == 1] == "=new, é").mean() > 0.8
    assert (after.verdict[table.cluster == 3] == "foreign").all()


def test_a_page_of_5000_pictures_draws_only_some_at_a_time(folder, page, tmp_path):
    paths = sorted(folder.glob("new/old0/*"))[:1] * 5000
    table = finegrain.predict(folder / "detector", paths[0]).iloc[[0] * 5000].reset_index(drop=True)
    table = table.assign(verdict="novel", cluster=pd.array([1] * 2500 + [None] * 2500, "Int64"))
    table.attrs = {"unknown_share": 1.0, "drift_p": 0.5}
    detector = finegrain.Detector.load(folder / "detector")
    thumbnail = detector.bundle.embedder.reader.thumbnail
    write_review(
        tmp_path / "review", Reviewed("", detector.levels, detector.classes, thumbnail, lambda _: []), table, paths
    )
    page.goto((tmp_path / "review/index.html").as_uri())
    expect(page.locator(".pictures img")).to_have_count(120)
    page.locator(".pictures img").first.focus()
    page.keyboard.press("a"), page.keyboard.press("i")
    expect(page.locator("#status")).to_have_text("2500 labelled")
