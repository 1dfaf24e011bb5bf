"""The real server, called by a real client."""

import asyncio
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from builders import TINY, coloured, faults_of, picture
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect

import finegrain
from finegrain.serving.app import create_app
from finegrain.serving.batching import Batcher
from finegrain.serving.limits import Limits
from finegrain.serving.task_pictures import TaskPictures

pytestmark = pytest.mark.xdist_group("serving")
COLOURS = {"red": (200, 50, 50), "<b>green": (50, 200, 50), "blue": (50, 50, 200)}
SECRET = "open sesame"
CONFIGURATION = '<View><Image name="photo" value="$url"/><RectangleLabels name="kind" toName="photo"/></View>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    for name, colour in COLOURS.items():
        coloured(folder / "photos" / name, "{n}.png", colour, 20, spread=8)
        coloured(folder / "new", name[-3:] + "{n}.png", colour, 6, spread=8)
    finegrain.fit(folder / "photos", folder / "detector", effort="quick", set=TINY)
    (folder / "new/link.png").symlink_to(folder / "photos/red/0.png")
    return folder


@pytest.fixture(scope="module")
def studio(folder):
    """Stands in for Label Studio, and notes what it is asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_response(302 if "moved" in self.path else 200)
            self.send_header("Location", "/data/elsewhere.png")
            self.end_headers()
            self.wfile.write((folder / "new/red0.png").read_bytes())

        def do_POST(self):
            asked.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"access": "short-lived"}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.fixture(scope="module")
def server(folder, studio):
    limits = "--max-megabytes", "1", "--max-megapixels", "2", "--max-boxes", "5", "--max-queue", "16"
    allowed = "--label-studio-folder", folder / "new", "--label-studio-host", studio[0]
    command = [sys.executable, "-m", "finegrain", "serve", folder / "detector", "--port", "0", *limits, *allowed]
    secrets = {"FINEGRAIN_TOKEN": SECRET, "LABEL_STUDIO_API_KEY": "theirs"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | secrets) as process:
        address = next(match[0] for line in process.stderr if (match := re.search(r"http://127.0.0.1:\d+", line)))
        headers = {"Authorization": f"Bearer {SECRET}"}
        with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
            while client.get("/readyz").status_code != 200:
                time.sleep(0.05)
            yield client, process
        process.kill()


def post(client, *contents, **data):
    return client.post("/predict", files=[("files", (f"{n}.png", c)) for n, c in enumerate(contents)], data=data)


def test_concurrent_requests_get_the_verdicts_of_predict(folder, server):
    client, paths = server[0], sorted(folder.glob("new/*"))
    expected = finegrain.Detector.load(folder / "detector").predict(paths).drop(columns="path").to_dict("records")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda path: post(client, path.read_bytes(), b"broken").json()["verdicts"], paths))
    for (sound, broken), row in zip(answers, expected, strict=True):
        numbers = {name: pytest.approx(value, 1e-3, 1e-3) for name, value in row.items() if isinstance(value, float)}
        assert sound == {"path": "0.png"} | row | numbers
        assert (broken["verdict"], broken["novelty"], "none of JPEG" in broken["error"]) == ("", None, True)


def test_waiting_requests_are_judged_together(folder, monkeypatch):
    detector, sizes = finegrain.Detector.load(folder / "detector"), []
    judge, batcher = finegrain.Detector.judge, Batcher(detector)
    monkeypatch.setattr(
        finegrain.Detector, "judge", lambda own, images: (sizes.append(len(images)), judge(own, images))[1]
    )
    futures = [
        batcher.submit([one]) for one in detector.encoder.decoded(detector.read(sorted(folder.glob("new/red*"))))
    ]
    batcher.start()
    batcher.stop()
    assert ([len(future.result().rows) for future in futures], sizes[-1]) == ([1] * 6, 6)


def test_boxes_and_the_other_routes(folder, server):
    client, detector, file = server[0], finegrain.Detector.load(folder / "detector"), folder / "new/red0.png"
    boxes = [[[2, 2, 30, 9], [3, 3, 0, 0]], []]
    rows = post(client, file.read_bytes(), file.read_bytes(), boxes=json.dumps(boxes)).json()["verdicts"]
    expected = detector.predict([file, file], boxes=boxes)
    assert set(rows[0]) == set(expected) and rows[0]["novelty"] == pytest.approx(expected.novelty[0], abs=1e-3)
    assert (rows[0]["width"], "no area" in rows[1]["error"]) == (14, True)
    info = client.get("/info").json()
    assert (info["classes"], info["estimate"]["auroc"]) == (
        list(map(list, detector.classes)),
        detector.estimate["auroc"],
    )
    assert {"/predict", "/info", "/livez", "/readyz", "/setup", "/health"} <= set(
        client.get("/openapi.json").json()["paths"]
    )


def test_what_is_over_a_limit_or_malformed_is_refused(folder, server):
    client, small, wide = server[0], (folder / "new/red0.png").read_bytes(), io.BytesIO()
    Image.new("1", (3000, 1000)).save(wide, "PNG")
    endless = {"content": (b" " * 100_000 for _ in range(12)), "headers": {"content-type": "application/json"}}
    refusals = [
        (413, post(client, b"0" * 1_100_000)),
        (413, client.post("/predict", **endless)),
        (413, post(client, wide.getvalue())),
        (422, client.post("/predict", data={"files": str(folder / "new/red0.png")})),
        *((422, post(client, small, boxes=text)) for text in ("[[", "[[], []]", "[[[1, 2, NaN, 4]]]", "7", '[["a"]]')),
        (422, post(client, small, boxes=json.dumps([[[1, 1, 5, 5]] * 6]))),
        (422, client.post("/predict", json=[])),
        (401, client.get("/info", headers={"Authorization": "Bearer wrong"})),
        (200, client.get("/info", auth=("label-studio", SECRET))),
    ]
    assert [response.status_code for _, response in refusals] == [code for code, _ in refusals]
    assert "$FINEGRAIN_TOKEN" in faults_of(finegrain.serve, folder / "detector", host="0.0.0.0")
    assert "another --port" in faults_of(finegrain.serve, folder / "detector", port=client.base_url.port)


def test_label_studio_gets_predictions_but_only_of_the_allowed_folder_and_host(folder, server, studio):
    client, (host, asked) = server[0], studio

    def predict(url, **task):
        return client.post("/predict", json={"tasks": [{"data": {"url": url}, **task}]})

    assert client.get("/health").json()["status"] == "UP"
    assert client.post("/setup", json={"project": "1.2", "schema": CONFIGURATION}).json()["model_version"]
    drawn = {"type": "rectanglelabels", "value": {"x": 0, "y": 0, "width": 100, "height": 100}}
    red = finegrain.Detector.load(folder / "detector").predict(folder / "new/red0.png").label[0]
    for url in ("/data/local-files/?d=red0.png", f"{host}/data/upload/1/a.png"):
        (region,) = predict(url, annotations=[{"result": [drawn]}]).json()["results"][0]["result"]
        assert (region["from_name"], region["to_name"], region["value"]["rectanglelabels"]) == ("kind", "photo", [red])
    assert predict(f"{host}/data/moved.png").json()["results"] == [[]]
    assert asked == [("/data/upload/1/a.png", "Token theirs"), ("/data/moved.png", "Token theirs")]
    outside = folder / "photos/red/0.png"
    for url in (str(outside), outside.as_uri(), "../photos/red/0.png", "link.png", f"{host}/api/users", "\0"):
        assert predict(url).status_code == 422, url
    assert predict(host.replace("127.0.0.1", "localhost") + "/data/a.png").status_code == 422 and len(asked) == 2


def test_a_batch_of_tasks_is_answered_whole_whatever_some_of_them_hold(folder, studio, monkeypatch, caplog):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "a.personal.token")
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, record: caplog.handler.handle(record))
    (host, asked), before = studio, len(studio[1])
    pictures, limits = TaskPictures(folder / "new", host), Limits(megabytes=0.05)
    names = [f"{host}/data/local-files/?d=red0.png"] * 300 + ["s3://bucket/a.png", f"{host}/data/upload/b.png"]
    with TestClient(create_app(finegrain.Detector.load(folder / "detector"), limits, pictures, None)) as client:
        client.base_url = "http://localhost"
        results = client.post("/predict", json={"tasks": [{"data": {"image": name}} for name in names]}).json()
        assert client.post("/webhook", json={"action": "ANNOTATION_CREATED"}).status_code == 200
    assert [bool(result) for result in results["results"]] == [True] * 300 + [False, True]
    assert "s3://bucket/a.png" in caplog.text
    assert asked[before:] == [
        ("/api/token/refresh/", {"refresh": "a.personal.token"}),
        ("/data/upload/b.png", "Bearer short-lived"),
    ]


def test_the_page_shows_each_verdict_in_order_beside_known_examples(folder, server, browser, tmp_path):
    Image.open(folder / "new/red0.png").save(tmp_path / "red.tif")
    page = browser.new_page()
    page.goto(str(server[0].base_url))
    page.fill("#token", SECRET)
    page.set_input_files("#files", [folder / "new/een0.png", tmp_path / "red.tif"])
    expect(page.locator("article").first).to_contain_text("<b>green")
    expect(page.locator("article").last).to_contain_text("red.tif")
    page.wait_for_function("document.images.length > 4 && [...document.images].every((image) => image.naturalWidth)")
    page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError('Failed to fetch')) }")
    page.set_input_files("#files", folder / "new/red1.png")
    expect(page.locator("body")).to_contain_text("The server does not answer")
    expect(page.locator("body")).not_to_contain_text("Failed to fetch")
    page.close()


@contextmanager
def half_sent(client):
    """A request that the server has accepted. Yields what sends the rest, and gives the answer."""
    picture(seed=0).save(content := io.BytesIO(), "PNG")
    request = client.build_request("POST", "/predict", files={"files": content.getvalue()})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\n{head}Expect: 100-continue\r\n\r\n".encode())
        assert b"100" in connection.recv(100)
        yield lambda: (connection.sendall(request.read()), connection.recv(100))[1]


def test_a_full_queue_says_so_and_sigterm_finishes_what_was_accepted(server):
    client, process = server
    with ExitStack() as stack:
        waiting = [stack.enter_context(half_sent(client)) for _ in range(16)]
        assert (post(client, b"x").status_code, client.get("/livez").status_code) == (503, 200)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        assert all(b"200 OK" in finish() for finish in waiting)
    assert (process.wait(20), "Traceback" in process.stderr.read()) == (0, False)


def test_a_foreign_host_name_gets_nothing(folder):
    app = create_app(finegrain.Detector.load(folder / "detector"), Limits(), TaskPictures(), None)
    for host, status in {
        "other.example:80": 421,
        "localhost.example": 421,
        "localhost:80": 200,
        "[::1]:1": 200,
    }.items():
        assert TestClient(app).get("/examples?name=red", headers={"Host": host}).status_code == status


def test_a_small_request_of_very_many_pixels_is_refused(folder):
    Image.new("1", (7990, 7990)).save(large := io.BytesIO(), "png")
    app = create_app(finegrain.Detector.load(folder / "detector"), Limits(), TaskPictures(), None)
    client, file = TestClient(app, "http://localhost"), ("files", ("large.png", large.getvalue()))
    for request in ({"files": [file] * 96}, {"files": [file], "data": {"boxes": str([[[0, 0, 7000, 7000]] * 50])}}):
        reply = client.post("/predict", **request)
        assert (reply.status_code, "megapixels in all" in reply.text) == (413, True)


def test_a_large_request_takes_turns_with_a_small_one(folder):
    batcher, file, finished = Batcher(finegrain.Detector.load(folder / "detector")), folder / "new/red0.png", []

    async def request(count):
        finished.append(len((await batcher.judge(batcher.detector.read([file] * count))).rows))

    async def both():
        await asyncio.gather(request(600), request(1))

    batcher.start()
    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        thread.submit(asyncio.run, both()).result()
    batcher.stop()
    assert finished == [1, 600]
