"""`serve`: verdicts over HTTP."""

import os
from pathlib import Path

from finegrain._util.errors import InputError, needs_extra
from finegrain._util.paths import PathLike
from finegrain._util.progress import log
from finegrain.api.shares import picture_detector
from finegrain.serving.server import TOKEN, bound_socket, check_host, run
from finegrain.serving.task_pictures import TaskPictures


def serve(
    detector: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_token: bool = False,
    max_megabytes: float = 64,
    max_megapixels: float = 64,
    max_boxes: int = 2000,
    max_queue: int = 64,
    label_studio_folder: PathLike | None = None,
    label_studio_host: str | None = None,
) -> None:
    """Answer requests until SIGTERM or Ctrl-C. If $FINEGRAIN_TOKEN is set, callers must send it.

    Args:
        detector: The detector's folder.
        host: The address to listen on. One that other computers can reach needs the token, or `no_token`.
        port: The port, or 0 for any that is free.
        no_token: Whether to let in anyone who can reach the host.
        max_megabytes: The limit on one request.
        max_megapixels: The limit on one picture.
        max_boxes: The limit on one request's boxes.
        max_queue: The limit on the requests that wait for an answer.
        label_studio_folder: The one folder whose pictures a Label Studio task may name.
        label_studio_host: The one Label Studio whose pictures may be fetched, such as `http://localhost:8080`.
    """
    token = os.environ.get(TOKEN, "").strip() or None
    check_host(host, bool(token) or no_token)
    if min(max_megabytes, max_megapixels, max_boxes, max_queue) <= 0:
        raise InputError("A limit of the server is 0 or less, so nothing would pass. Raise the --max flags.")
    with needs_extra("serve", "finegrain serve"):
        import python_multipart  # noqa: F401  Starlette would miss it only at the first upload.
        import uvicorn  # noqa: F401

        from finegrain.serving.app import create_app
        from finegrain.serving.limits import Limits
    pictures = TaskPictures(None if label_studio_folder is None else Path(label_studio_folder), label_studio_host)
    limits = Limits(max_megabytes, max_megapixels, max_boxes, max_queue)
    app = create_app(picture_detector(detector), limits, pictures, token, any_host=bool(token) or no_token)
    with bound_socket(host, port) as listener:
        log.info(
            "Serving %s at http://%s:%d", detector, f"[{host}]" if ":" in host else host, listener.getsockname()[1]
        )
        run(app, listener)
