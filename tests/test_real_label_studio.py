"""The real Label Studio on loopback, which calls our server and stores its predictions. `make test-label-studio`."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
from builders import TINY, coloured

import finegrain

PROGRAM = os.environ.get("LABEL_STUDIO_PROGRAM")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="make test-label-studio installs Label Studio, and runs this")
USER = {"email": "tester@example.org", "password": "only for this test"}
CONFIGURATION = """<View><Image name="image" value="$image"/><Choices name="label" toName="image">
<Choice value="red"/><Choice value="green"/><Choice value="novel"/><Choice value="foreign"/></Choices></View>"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, port, log, **variables):
    """Yields a client, once the program answers."""
    command, address = list(map(str, command)), f"http://127.0.0.1:{port}"
    process = subprocess.Popen(command, env=os.environ | variables, stdout=log.open("w"), stderr=subprocess.STDOUT)
    try:
        with httpx.Client(base_url=address, timeout=120, trust_env=False, follow_redirects=True) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.5)
            assert process.poll() is None, log.read_text()[-2000:]
            yield client
    finally:
        process.kill()


@pytest.fixture
def studio(tmp_path):
    """A client that is logged in, and a personal access token."""
    port = free_port()
    command = [PROGRAM, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", port]
    command += ["--data-dir", tmp_path / "studio", "--username", USER["email"], "--password", USER["password"]]
    offline = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "SENTRY_RATE": "0"}
    loopback = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}  # For our address, and our /webhook.
    with running(command, port, tmp_path / "studio.log", **loopback, **offline) as client:
        client.get("/user/login/")
        client.post("/user/login/", data=USER | {"csrfmiddlewaretoken": client.cookies["csrftoken"]})
        client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
        yield client, client.post("/api/token/").raise_for_status().json()["token"]


def test_a_batch_of_uploads_gets_its_predictions_and_the_export_is_read(studio, tmp_path):
    (client, token), port = studio, free_port()
    for name, colour in {"red": (200, 50, 50), "green": (50, 200, 50)}.items():
        coloured(tmp_path / "photos" / name, name + "{n}.png", colour, 20, spread=8)
    detector = finegrain.fit(tmp_path / "photos", tmp_path / "detector", effort="quick", set=TINY)
    project = client.post("/api/projects/", json={"title": "Colours", "label_config": CONFIGURATION}).json()["id"]
    files = [tmp_path / "photos/red/red0.png", tmp_path / "photos/green/green0.png"]
    client.post(f"/api/projects/{project}/import", files={file.name: (file.name, file.read_bytes()) for file in files})
    uploads = [task["data"] for task in client.get(f"/api/tasks?project={project}&fields=all").json()["tasks"]]
    client.post(f"/api/projects/{project}/import", json=uploads * 130 + [{"image": "s3://bucket/a.png"}])

    command = [sys.executable, "-m", "finegrain", "serve", tmp_path / "detector", "--port", port]
    command += ["--label-studio-host", str(client.base_url).rstrip("/")]
    with running(command, port, tmp_path / "ours.log", LABEL_STUDIO_API_KEY=token):
        client.post("/api/ml/", json={"project": project, "url": f"http://127.0.0.1:{port}"}).raise_for_status()
        everything = {"selectedItems": {"all": True, "excluded": []}}
        client.post(f"/api/dm/actions?id=retrieve_tasks_predictions&project={project}", json=everything)
    tasks = client.get(f"/api/tasks?project={project}&fields=all&page_size=300").json()["tasks"]
    stored = [[own["result"][0]["value"]["choices"][0] for own in task["predictions"]] for task in tasks]
    assert sorted(stored) == sorted([[]] + [[label] for label in detector.predict(files).label] * 131)
    assert "s3://bucket/a.png" in (tmp_path / "ours.log").read_text()

    for task in tasks[:2]:
        client.post(f"/api/tasks/{task['id']}/annotations/", json={"result": task["predictions"][0]["result"]})
    export = client.get(f"/api/projects/{project}/export?exportType=JSON").json()
    (tmp_path / "export.json").write_text(json.dumps(export))
    table = finegrain.predict(tmp_path / "detector", tmp_path / "photos", boxes=tmp_path / "export.json")
    assert sorted(table.label) == ["green", "red"]
