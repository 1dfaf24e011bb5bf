"""The page of `discover` in Chromium and Firefox, from opening it to `add` on the file that it gives."""

import io
import json
import random
import shutil

import box_files
import numpy as np
import pandas as pd
import pytest
from builders import ROOT, TINY, faults_of, picture, write
from PIL import Image
from playwright.sync_api import expect

import finegrain

pytestmark = pytest.mark.xdist_group("page")
ODD = '<img src=x onerror=alert(1)>"é"'
ON_SCREEN = """() => Object.fromEntries([...document.querySelectorAll("section")].flatMap((section) => {
  const names = [...section.querySelectorAll("input")].map((input) => input.value.trim());
  const label = section.dataset.group === "irrelevant" ? [] : names.length && names.every(Boolean) ? names : null;
  return [...section.querySelectorAll("[data-picture]")].map((image) => [image.alt, label]);
}))"""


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
        write_class(folder / "photos" / f"maker{seed // 2}" / f"{ODD}{seed}", seed, 20)
        write_class(folder / "new" / f"old{seed}", seed, 3)
    for seed in range(20, 24):
        write_class(folder / "new" / f"{ODD}{seed}", seed, 12)
    write_class(folder / "more", 30, 14)
    finegrain.fit(folder / "photos", folder / "detector", levels="maker,model", effort="quick", set=TINY)
    finegrain.discover(folder / "detector", folder / "new", folder / "review")
    return folder


@pytest.fixture
def visit(browser):
    context, faults = browser.new_context(viewport={"width": 1280, "height": 900}), []

    def visit(review):
        page = context.new_page()
        page.set_default_timeout(8000)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        page.goto((review / "index.html").as_uri())
        return page

    yield visit
    context.close()
    assert not faults


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def name_group(page, maker, model):
    """With the focus in its names."""
    for depth, name in enumerate((maker, model)):
        page.evaluate("(depth) => document.activeElement.parentNode.children[depth].select()", depth)
        page.evaluate("(depth) => document.activeElement.parentNode.children[depth].focus()", depth)
        page.keyboard.type(name)
    press(page, "Enter")


def table_of(page):
    return pd.read_csv(io.StringIO(page.evaluate("table.write().text")), keep_default_na=False, dtype=str)


def labels_of(page):
    labelled = table_of(page).query("review in ('confirmed', 'corrected')")
    return {row.path: [] if row.irrelevant else [row.maker, row.model] for row in labelled.itertuples()}


def commands_of(manual_page):
    lines = (line.partition("  #")[0] for line in (ROOT / manual_page).read_text().splitlines())
    return [line.split()[1:] for line in lines if line.startswith("finegrain ")]


def download(page, saved, path):
    """Firefox does not report a download to Playwright, so this waits for the file."""
    before, length = set(saved.glob("*")), len(page.evaluate("table.write().text").encode())
    press(page, "s")
    for _ in range(200):
        if whole := [
            file for file in set(saved.glob("*")) - before if file.is_file() and file.stat().st_size >= length
        ]:
            return write(path, whole[0].read_text(encoding="utf-8"))
        page.wait_for_timeout(50)
    raise AssertionError("nothing was downloaded")


def test_a_review_by_keyboard_becomes_a_bigger_detector_even_after_a_move(folder, visit, cli, tmp_path, downloads):
    table = pd.read_csv(folder / "review/verdicts.csv")
    sizes = table.cluster.value_counts().sort_index().tolist()
    assert len(sizes) == 4 and json.loads((folder / "review/summary.json").read_text())["drift_p"] < 0.01
    for name in ("new", "review"):
        shutil.copytree(folder / name, tmp_path / name)
    page = visit(tmp_path / "review")
    groups = page.locator("section:has(input)")
    expect(groups.first.locator("aside")).to_contain_text(ODD)
    press(page, "ArrowDown Enter")
    name_group(page, "Icterid", "=new, é")
    press(page, "ArrowDown g d Escape g Enter Escape")  # No single key merges.
    expect(groups).to_have_count(4)
    press(page, "g 1 Enter")
    expect(groups.first.locator("h2")).to_have_text(f"Group 1: =new, é ({sizes[0] + sizes[1]})")
    press(page, "u r u ArrowUp ArrowUp ArrowRight d ArrowDown a k 1 / Enter")
    groups.nth(1).locator("[data-picture]").first.focus()
    press(page, "a i Enter")
    page.keyboard.type("half")
    page.reload()
    labels = download(page, downloads, tmp_path / "downloads/labels.csv")
    expect(page.locator("#message")).to_contain_text(f"({sizes[3]} pictures), which lacks a name")
    code, printed = cli("add", folder / "detector", labels, "--out", tmp_path / "bigger")
    assert code == 0, printed
    assert f"New class Icterid/=new, é: {sizes[0] - 1} picture" in printed
    assert f"More of maker1/{ODD}2: {sizes[1]} picture" in printed and f"Irrelevant: {sizes[2]} picture" in printed
    assert all(name.endswith(".png") for name in finegrain.Detector.load(tmp_path / "bigger").examples.table.id[-5:])


def test_work_outlasts_a_reload_a_second_tab_a_larger_batch_and_the_browser(folder, visit, tmp_path):
    finegrain.discover(folder / "detector", folder / "new", review := tmp_path / "review")
    first, second = visit(review), visit(review)
    first.bring_to_front()
    press(first, "ArrowDown Enter")
    name_group(first, "maker0", f"{ODD}7")
    expect(first.locator("section").first).to_contain_text("Warning: there is already a class maker3")
    expect(second.locator("h2").first).to_contain_text(f"{ODD}7")
    second.bring_to_front()
    second.locator("section").nth(1).scroll_into_view_if_needed()
    second.wait_for_timeout(450)
    second.locator("section").nth(1).get_by_label("maker").fill("typed")
    second.locator("section").nth(1).get_by_label("model").press_sequentially("unfinish")
    second.reload()
    expect(first.locator("h2").nth(1)).to_contain_text("unfinish")
    work, text = labels_of(second), second.evaluate("table.write().text")
    assert {tuple(names) for names in work.values()} == {("maker0", f"{ODD}7"), ("typed", "unfinish")}
    finegrain.discover(folder / "detector", [folder / "more", folder / "new"], review)
    first.reload()
    assert labels_of(first) == work
    first.evaluate("localStorage.clear()")
    first.reload()
    saved = pd.read_csv(io.StringIO(text)).drop(columns="picture").to_csv(sep=";", index=False)
    (tmp_path / "saved.csv").write_text(f"My labels\n\n{saved}", encoding="utf-8")
    first.set_input_files("#file", tmp_path / "saved.csv")
    expect(first.locator("#message")).to_contain_text(f"Loaded your work on {len(work)} pictures")
    assert labels_of(first) == work


def test_a_random_walk_keeps_screen_and_table_as_a_plain_model_has_them(folder, visit):
    page, rng = visit(folder / "review"), random.Random(0)
    model, past, future = page.evaluate(ON_SCREEN), [], []
    for step in range(30):
        action = rng.choice(["drop", "irrelevant", "group", "known", "undo", "undo", "redo", "reload"])
        path, before = rng.choice(sorted(model)), dict(model)
        page.evaluate("(path) => [...document.images].find((image) => image.alt === path).focus()", path)
        if (
            action in ("drop", "irrelevant")
            and page.evaluate("document.activeElement.closest('section').dataset.group")[:4] != action[:4]
        ):
            press(page, action[0])
            model[path], past, future = None if action == "drop" else [], [*past, before], []
        elif action == "known" and model[path] != ["maker0", f"{ODD}0"]:
            press(page, "k ArrowDown Enter")
            model[path], past, future = ["maker0", f"{ODD}0"], [*past, before], []
        elif action == "group":
            press(page, "n a Enter b Enter" + "".join(f" {key}" for key in ["Enter", "End", *str(step), "Enter"]))
            past, future = (
                [*past, before, before | {path: None}, before | {path: None}, before | {path: ["a", "b"]}],
                [],
            )
            model[path] = ["a", f"b{step}"]
        elif action == "undo" and past:
            press(page, "u")
            model, future = past.pop(), [*future, before]
        elif action == "redo" and future:
            press(page, "r")
            model, past = future.pop(), [*past, before]
        elif action == "reload":
            page.reload()
            past, future = [], []
        assert page.evaluate(ON_SCREEN) == model, (step, action)
        assert labels_of(page) == {path: label for path, label in model.items() if label is not None}
        assert action == "reload" or page.evaluate("document.activeElement.matches('[data-picture]')")


def test_more_like_these_reaches_pictures_judged_known_and_the_view_zooms(folder, visit):
    page = visit(folder / "review")
    page.locator("[data-group=known] img[alt*='old3']").first.focus()
    press(page, "n")
    name_group(page, "a", "b")
    press(page, "l ArrowRight a Enter x")
    assert sorted(labels_of(page)) == [f"../new/old3/{number}.png" for number in range(3)]
    press(page, "v")
    expect(page.locator("#viewer aside")).to_contain_text(f"Nearest known class: maker1 / {ODD}3")
    own, example = page.locator(".own img"), page.locator(".other img")
    expect(own).to_have_attribute("src", own.get_attribute("alt"))
    width = own.bounding_box()["width"]
    press(page, "+ Shift+ArrowRight")
    assert own.bounding_box()["width"] == pytest.approx(example.bounding_box()["width"], abs=2)
    assert own.bounding_box()["width"] > 1.4 * width > 700
    assert len(set(page.evaluate("[...document.querySelectorAll('.stage')].map((stage) => stage.scrollLeft)"))) == 1
    shown = own.get_attribute("alt")
    press(page, "i")
    assert labels_of(page)[shown] == [] and own.get_attribute("alt") != shown
    press(page, "Escape l")
    assert not {shown, *labels_of(page)} & {
        image.get_attribute("alt") for image in page.locator(".search .pictures img").all()
    }


def test_no_action_takes_a_picture_that_was_not_meant(folder, visit):
    page = visit(folder / "review")
    groups = page.locator("section:has(input)")
    page.click("#drop")
    expect(page.locator("#message")).to_contain_text("Select some pictures first")
    press(page, "ArrowDown Space")
    chosen = page.locator(".pictures [aria-selected=true]").get_attribute("alt")
    page.locator("[data-picture]").last.focus()
    press(page, "i")
    expect(page.locator("#message")).to_contain_text("out of sight")
    assert labels_of(page) == {}
    page.dblclick("#irrelevant")
    assert labels_of(page) == {chosen: []}
    page.locator("#message button").click()
    groups.first.get_by_text("All irrelevant").dblclick()
    expect(groups).to_have_count(3)
    assert len({path.split("/")[2] for path in labels_of(page)}) == 1

    groups.nth(0).locator("[data-picture]").first.focus()
    press(page, "Enter")
    name_group(page, "a", "b3")
    press(page, "g 3 Enter")  # Group 3 has no name, and takes this one.
    expect(groups.first.locator("h2")).to_contain_text("Group 3: b3")
    groups.last.locator("[data-picture]").first.focus()
    press(page, "m 3")
    expect(page.locator("#picker [aria-selected=true]")).to_have_text("Group 3: b3")


def test_only_pictures_that_were_on_the_screen_become_labels(folder, visit):
    page = visit(folder / "review")
    page.set_viewport_size({"width": 720, "height": 560})
    page.reload()
    press(page, "ArrowDown Enter")
    name_group(page, "a", "b")
    waiting, size = page.locator("img.waiting"), page.locator("section").first.locator("[data-picture]").count()
    assert 0 < len(labels_of(page)) == size - waiting.count() < size
    before = len(labels_of(page))
    waiting.last.focus()
    press(page, "c")
    assert len(labels_of(page)) > before


def test_drops_and_cleaned_groups_outlast_a_download_and_another_detector(folder, visit, tmp_path):
    page = visit(folder / "review")
    press(page, "ArrowDown d")
    work, text = table_of(page).set_index("path").review, page.evaluate("table.write().text")
    assert work.value_counts()["dropped"] == 1 and work.value_counts()["grouped"] > 5 and labels_of(page) == {}
    finegrain.edit(folder / "detector", tmp_path / "other", remove="maker3")
    finegrain.discover(tmp_path / "other", [folder / "new", folder / "more"], folder / "second")
    page.goto((folder / "second/index.html").as_uri())
    if page.context.browser.browser_type.name == "chromium":  # Firefox gives each file a store of its own.
        assert table_of(page).set_index("path").review[work.index].equals(work)
    page.evaluate("localStorage.clear()")
    page.reload()
    page.set_input_files("#file", write(tmp_path / "labels.csv", text))
    expect(page.locator("#message")).to_contain_text("Loaded")
    assert table_of(page).set_index("path").review[work.index].equals(work)


def test_checked_verdicts_stay_apart_from_predicted_ones(folder, visit, tmp_path):
    page = visit(folder / "review")
    press(page, "2 ArrowDown k 3 / ArrowDown Enter c c")  # The second C comes too soon for anyone to have looked.
    table = table_of(page)
    counts = table.review.value_counts()
    assert counts["corrected"] == 1 and 0 < counts["confirmed"] <= 9 and counts["predicted"] > 40
    assert set(table.chosen_by[table.model != ""]) == {"doubt"} and not table.model[table.review == "predicted"].any()
    labels = write(tmp_path / "labels.csv", page.evaluate("table.write().text"))
    assert (
        finegrain.add(folder / "detector", labels, tmp_path / "more").estimate["pictures"] == 161 + counts["confirmed"]
    )
    assert "no random draw" in faults_of(finegrain.count, folder / "detector", folder / "new", checked=labels)
    press(page, "3")
    expect(page.locator("#about-view")).to_contain_text("help the detector most")


def test_outside_examples_start_a_search_and_sizes_can_be_true(folder, visit, tmp_path):
    Image.open(folder / "new/old2/0.png").resize((24, 18)).save(tmp_path / "small.png")
    finegrain.discover(
        folder / "detector",
        [folder / "new", tmp_path / "small.png"],
        tmp_path / "like",
        like=folder / "photos/maker1" / f"{ODD}2",
    )
    page = visit(tmp_path / "like")
    nearest = [image.get_attribute("alt") for image in page.locator(".search .pictures img").all()[:4]]
    assert sum("old2" in name for name in nearest) == 3, nearest
    press(page, "t")
    inner = "(image) => image.clientWidth - 2 * parseFloat(getComputedStyle(image).paddingLeft)"
    small, usual = (page.locator(f".search img[alt*='{name}']").first.evaluate(inner) for name in ("small", "old2"))
    assert small / usual == pytest.approx(0.5, abs=0.03)


def test_the_tutorial_leads_from_an_unlabelled_folder_to_counts(folder, visit, cli, tmp_path, monkeypatch, downloads):
    monkeypatch.chdir(tmp_path)
    for net, sizes in {"net1": (30, 9, 6), "net2": (8, 25, 12)}.items():
        for seed, size in enumerate(sizes):
            write_class(tmp_path / "made", seed, size)
            for file in (tmp_path / "made").iterdir():
                (tmp_path / "nets" / net).mkdir(parents=True, exist_ok=True)
                file.rename(tmp_path / "nets" / net / f"kind{seed}-{file.name}")
            (tmp_path / "made").rmdir()
    sort, fit, discover, count = commands_of("docs/counting-tutorial.md")
    tiny = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
    assert cli(*sort, *tiny)[0] == 0
    page = visit(tmp_path / "sorted")
    for group in page.locator("section:has(input)").all():
        group.locator("[data-picture]").first.focus()
        press(page, "Enter")
        page.keyboard.type(group.locator("[data-picture]").first.get_attribute("alt").split("/")[-1][:5])
    press(page, "Enter")
    download(page, downloads, tmp_path / "labels.csv")
    code, printed = cli(*fit, *tiny)
    assert code == 0 and "cannot say how good it is" in printed and "%" not in printed.split("It knows")[1], printed
    detector = finegrain.Detector.load("detector")
    assert len(detector.examples.labelled) + len(detector.pool or ()) == 90
    assert cli(*discover)[0] == 0
    page = visit(tmp_path / "review")
    press(page, "4")
    for sample in ("net1", "net2"):
        page.select_option("#sample", label=sample)
        while page.locator("[data-picture]").count():
            for kind in range(3):
                wrong = page.locator(f"section:not([data-group='guess:{kind}']) [alt*=kind{kind}][data-picture]")
                while wrong.count():
                    wrong.first.click()
                    press(page, f"k d {kind} Enter")
            page.locator("[data-picture]").first.focus()
            page.wait_for_timeout(450)
            press(page, "c")
    download(page, downloads, tmp_path / "checked.csv")
    code, printed = cli(*count)
    assert code == 0 and "90 checks" in printed, printed
    assert pd.read_csv("counts.csv").estimate.tolist() == [30, 9, 6, 0, 8, 25, 12, 0]


def test_a_box_is_shown_in_its_frame_and_the_table_keeps_it_with_its_group(folder, visit, tmp_path):
    picture(tmp_path / "frames/a.png", (box_files.WIDTH, box_files.HEIGHT))
    labels = box_files.dota(tmp_path, [("a.png", "x", [10, 20, 60, 40]), ("a.png", "x", [90, 20, 60, 40])])
    finegrain.discover(folder / "detector", tmp_path / "frames", tmp_path / "review", boxes=labels)
    page = visit(tmp_path / "review")
    press(page, "ArrowDown v")
    expect(page.locator(".frame polygon")).to_be_visible()
    press(page, "Escape a k ArrowDown Enter")
    (tmp_path / "labels.csv").write_text(page.evaluate("table.write().text"), encoding="utf-8")
    added = finegrain.add(folder / "detector", tmp_path / "labels.csv", tmp_path / "new").examples
    expected = finegrain.Detector.load(folder / "detector").embed(
        Image.open(tmp_path / "frames/a.png").crop((10, 20, 70, 60))
    )
    assert np.abs(added.features[-2:].numpy() - expected).max(axis=1).min() < 1e-4
    assert added.table.group[-2:].tolist() == ["a.png"] * 2


def test_an_empty_batch_gets_a_message(folder, visit, tmp_path):
    (tmp_path / "broken.jpg").write_text("no picture")
    finegrain.discover(folder / "detector", tmp_path / "broken.jpg", tmp_path / "review", skip_broken=True)
    page = visit(tmp_path / "review")
    press(page, "ArrowDown ArrowRight Enter a d l v u s")
    expect(page.locator("main")).to_contain_text("nothing to review")
