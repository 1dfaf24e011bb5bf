"""Frames with their boxes and verdicts drawn in."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from finegrain._util.errors import InputError
from finegrain._util.outputs import Written, check_writable, output_folder
from finegrain._util.parallel import in_threads
from finegrain._util.progress import log, progress
from finegrain.data.boxes.box import outline
from finegrain.data.boxes.placing import PlacedBox
from finegrain.data.boxes.results import JudgedBoxes, Verdict
from finegrain.data.decode import PictureError, ValueRange
from finegrain.data.frames import opened_frame

LONGEST = 4096
_COLOURS = {"known": "#0072b2", "novel": "#d55e00", "foreign": "#8e4a8b", "": "#777777"}


def check_drawings(folder: Path, frames: Sequence[Path]) -> None:
    check_writable(folder)
    for given in frames:
        if folder.resolve().is_relative_to(given.resolve()) or given.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"--draw {folder}: the frames are there too. Choose a folder apart from them.")
    Written.in_folder(folder).check(file.relative_to(folder).as_posix() for file in folder.rglob("*.[jJ][pP]*[gG]"))


def draw_frames(folder: Path, judged: JudgedBoxes, value_range: ValueRange | None) -> None:
    """As JPEGs, under the frames' own names."""
    frames, uses = judged.by_frame(), Counter[Path]()
    targets = {}
    for path in frames:
        name = Path(judged.placed.pictures[path])
        name = name if name.suffix.lower() in (".jpg", ".jpeg") else name.with_suffix(".jpg")
        uses[name] += 1
        targets[path] = name if uses[name] == 1 else name.with_stem(f"{name.stem} ({uses[name]})")

    def draw(path: Path) -> None:
        try:
            with opened_frame(path.read_bytes(), value_range=value_range) as frame:
                image = frame.reduced(LONGEST)
        except PictureError as error:
            log.warning("%s is not drawn: %s.", path, error)
            return
        _draw_boxes(image, image.width / frame.width, frames[path])
        (scratch / targets[path]).parent.mkdir(parents=True, exist_ok=True)
        image.save(scratch / targets[path], "JPEG", quality=90)

    with output_folder(folder, keep_others=True) as scratch, progress("Drawing", len(frames)) as advance:
        for _ in in_threads(draw, frames, 16):
            advance(1)


def _draw_boxes(image: Image.Image, scale: float, boxes: Sequence[tuple[PlacedBox, Verdict | None]]) -> None:
    pen, size = ImageDraw.Draw(image), min(40, max(11, round(max(image.size) / 70)))
    font = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
    outlines = [([(x * scale, y * scale) for x, y in outline(box.box)], verdict) for box, verdict in boxes if box.box]
    for points, verdict in outlines:
        width = max(2, size // 6) if verdict else 1
        pen.line([*points, *points[:2]], _COLOURS[verdict.verdict if verdict else ""], width, "curve")
    # The words come last, and those of the unknown on top.
    labelled = [(points, verdict) for points, verdict in outlines if verdict]
    for points, verdict in sorted(labelled, key=lambda pair: pair[1].verdict != "known"):
        text = " ".join(verdict.category.split())
        x, y = min(points, key=lambda point: (point[1], point[0]))
        width, height = round(font.getlength(text)) + 4, size + 3
        x, y = max(0, min(x, image.width - width)), max(0, y - height)
        pen.rectangle((x, y, x + width, y + height), _COLOURS[verdict.verdict])
        pen.text((x + 2, y), text, "white", font)
