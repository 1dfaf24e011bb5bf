"""The same boxes in every format, each written as its own tools write it."""

import json

from builders import write

WIDTH, HEIGHT = 200, 120


def _json(path, data):
    return write(path, json.dumps(data))


def _names(boxes):
    return sorted({name for _, name, _ in boxes})


def _frames(boxes):
    return list(dict.fromkeys(frame for frame, _, _ in boxes))


def _stem(frame):
    return frame.rpartition(".")[0]


def _fractions(box):
    return [value / side for value, side in zip(box, (WIDTH, HEIGHT) * 4, strict=False)]


def _corners(box):
    """Anticlockwise from the bottom right, as no reader may assume otherwise."""
    x, y, w, h = box
    return [x + w, y + h, x + w, y, x, y, x, y + h]


def _by_frame(folder, boxes, suffix, line, head=lambda frame: "", foot=""):
    for frame in _frames(boxes):
        lines = "\n".join(line(name, box) for owner, name, box in boxes if owner == frame)
        write(folder / f"{_stem(frame)}{suffix}", head(frame) + lines + foot)
    return folder


def _coco(boxes, identify=lambda number: 10 + number):
    frames, names = _frames(boxes), _names(boxes)
    return {
        "images": [{"id": identify(n), "file_name": f, "width": WIDTH, "height": HEIGHT} for n, f in enumerate(frames)],
        "categories": [{"id": 3 * n + 1, "name": name, "supercategory": "none"} for n, name in enumerate(names)],
        "annotations": [
            {"id": -n, "image_id": identify(frames.index(f)), "category_id": 3 * names.index(name) + 1, "bbox": box}
            for n, (f, name, box) in enumerate(boxes)
        ],
    }


def coco(folder, boxes):
    return _json(folder / "instances.json", _coco(boxes))


def coco_results(folder, boxes):
    data = _coco(boxes)
    _json(folder / "image_info.json", data | {"annotations": []})
    keys = ("image_id", "category_id", "bbox")
    return _json(folder / "results.json", [{k: a[k] for k in keys} | {"score": 0.9} for a in data["annotations"]])


def camera_traps(folder, boxes):
    data = _coco(boxes, lambda number: f"uuid-{number}")
    for number, image in enumerate(data["images"]):
        image |= {"seq_id": f"seq{number // 2}", "location": number % 3}
    data["images"].append({"id": "none", "file_name": "blank.jpg"})
    data["categories"].append({"id": 0, "name": "empty"})
    data["annotations"].append({"id": "x", "image_id": "none", "category_id": 0})
    return _json(folder / "traps.json", data)


def _yolo(folder, boxes, numbers):
    names = _names(boxes)
    write(folder / "data.yaml", f"train: /elsewhere/images\nnames: {dict(enumerate(names))}\n")
    return _by_frame(
        folder / "labels", boxes, ".txt", lambda name, box: " ".join(map(str, [names.index(name), *numbers(box)]))
    )


def _centred(box):
    return _fractions([box[0] + box[2] / 2, box[1] + box[3] / 2, *box[2:]])


def yolo(folder, boxes):
    return _yolo(folder, boxes, lambda box: [f"{value:.6e}" for value in _centred(box)])


def yolo_predictions(folder, boxes):
    return _yolo(folder, boxes, lambda box: [*_centred(box), 0.9, 17])


def yolo_oriented(folder, boxes):
    return _yolo(folder, boxes, lambda box: [*_fractions(_corners(box)), 0.9])


def voc(folder, boxes):
    def line(name, box):
        x, y, w, h = box
        part = "<part><name>eye</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
        corners = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}.0</ymax>"
        return f"<object>{part}<name>{name}</name><bndbox>{corners}</bndbox></object>"

    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    head = f"<annotation><filename>stale.jpg</filename>{size}"
    return _by_frame(folder / "Annotations", boxes, ".xml", line, lambda _: head, "</annotation>")


def dota(folder, boxes):
    def line(name, box):
        return " ".join(map(str, [*_corners(box), name, 0]))

    return _by_frame(folder / "labelTxt", boxes, ".txt", line, lambda _: "imagesource:GoogleEarth\r\ngsd:0.1\r\n")


def dota_results(folder, boxes):
    for name in _names(boxes):
        lines = (" ".join(map(str, [_stem(f), 0.9, *_corners(box)])) for f, label, box in boxes if label == name)
        write(folder / f"Task1_{name}.txt", "\n".join(lines))
    return folder


def _detections(boxes, frame, names):
    return [
        {"category": "1", "conf": 0.9, "bbox": _fractions(box), "classifications": [[str(names.index(name)), 0.5]]}
        for owner, name, box in boxes
        if owner == frame
    ]


def megadetector(folder, boxes):
    names = _names(boxes)
    images = [{"file": f"D:\\traps\\{f}", "detections": _detections(boxes, f, names)} for f in _frames(boxes)]
    data = {"info": {"format_version": "1.4"}, "detection_categories": {"1": "animal", "2": "person"}, "images": images}
    return _json(folder / "md.json", data | {"classification_categories": dict(enumerate(names))})


def speciesnet(folder, boxes):
    predictions = [
        {
            "filepath": f"/home/traps/{frame}",
            "detections": [{"category": "1", "label": "animal", "conf": 0.9, "bbox": _fractions(box)} for box in some],
            "prediction": "uuid;aves;;;;;bird",
            "prediction_score": 0.7,
        }
        for frame in _frames(boxes)
        for some in [[box for owner, _, box in boxes if owner == frame]]
    ]
    return _json(folder / "net.json", {"predictions": [*predictions, {"filepath": "x.jpg", "failures": ["DETECTOR"]}]})


def table(folder, boxes):
    rows = (f"{f};{name};{x},0;{y};{w};{h}" for f, name, (x, y, w, h) in boxes)
    return write(folder / "boxes.csv", "Survey 3\n\nFile Name;Label;Left;Top;Width;Height\n" + "\n".join(rows))


def corner_table(folder, boxes):
    rows = (f"{f},{WIDTH},{HEIGHT},{name},{x},{y},{x + w},{y + h}" for f, name, (x, y, w, h) in boxes)
    return write(folder / "boxes.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "\n".join(rows))


LABELLED = [coco, camera_traps, yolo, yolo_oriented, voc, dota, megadetector, table, corner_table]
EVERY = [*LABELLED, coco_results, yolo_predictions, dota_results, speciesnet]
