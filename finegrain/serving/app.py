"""The routes."""

import base64
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.requests import ClientDisconnect

from finegrain._util.errors import InputError
from finegrain._util.version import __version__
from finegrain.data.lineage import path_of
from finegrain.detector.detector import Detector
from finegrain.serving import label_studio, uploads
from finegrain.serving.batching import Batcher
from finegrain.serving.limits import FILES, Gate, Limits
from finegrain.serving.server import TOKEN, is_local
from finegrain.serving.task_pictures import TaskPictures

_BODIES = {"multipart/form-data": {"schema": uploads.SCHEMA}, "application/json": {"schema": label_studio.SCHEMA}}
_NAMING_FILES = ("doubtful", "pool")
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "Too many bytes, files or pixels."},
    421: {"description": "The host name is not this computer's."},
    422: {"description": "The request is malformed, or has too many boxes."},
    503: {"description": "The queue is full."},
}


def create_app(
    detector: Detector, limits: Limits, pictures: TaskPictures, token: str | None, any_host: bool = False
) -> FastAPI:
    batcher, gate = Batcher(detector), Gate(limits)
    backend = label_studio.Backend(batcher, limits, pictures, f"finegrain-{detector.info.key[:8]}")

    @asynccontextmanager
    async def running(app: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        yield
        batcher.stop()

    async def check_token(request: Request) -> None:
        if token and not secrets.compare_digest(_offered_token(request), token.encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    async def check_host(request: Request) -> None:
        """A web page can point its own name at this computer, and would then read the answers."""
        name = re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]")
        if not (any_host or is_local(name)):
            raise HTTPException(421, f"Call this server as localhost. Any other name needs ${TOKEN}, or --no-token.")

    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(
        title="finegrain",
        version=__version__,
        lifespan=running,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check_host)],
    )
    guarded = APIRouter(dependencies=[Depends(check_token)])

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error).encode(errors="backslashreplace").decode()}, 422)

    @app.exception_handler(ClientDisconnect)
    async def forget(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @guarded.post(
        "/predict", openapi_extra={"requestBody": {"required": True, "content": _BODIES}}, responses=_REFUSALS
    )
    async def predict(request: Request) -> Response:
        """Files give `{"verdicts": [...]}`, with a row of `finegrain predict` for each. Tasks give `results`."""
        with gate.admitted(request) as limited:
            if request.headers.get("content-type", "").startswith("application/json"):
                return JSONResponse(await backend.predict(uploads.parsed_json(await limited.body(), "The request")))
            return JSONResponse(await uploads.judge_uploads(limited, batcher, limits))

    @guarded.get("/info")
    def info() -> dict[str, Any]:
        """The detector, and this server's limits."""
        estimate = {key: value for key, value in detector.estimate.items() if key not in _NAMING_FILES}
        about = {
            "name": detector.info.name,
            "classes": detector.classes,
            "levels": detector.levels,
            "estimate": estimate,
        }
        return about | {"version": __version__, "limits": asdict(limits) | {"files": FILES}}

    @guarded.get("/examples")
    def examples(name: str) -> dict[str, list[str]]:
        """The thumbnails that the detector holds of the class with this lineage or name, as data URLs."""
        classes = [own for own in detector.classes if path_of(own) == name]
        classes = classes or [own for own in detector.classes if own[-1] == name]
        jpegs = [
            jpeg
            for lineage in classes
            for jpeg in detector.thumbnails.of_class(lineage, detector.examples, detector.estimate)
        ]
        return {"examples": list(map(uploads.data_url, jpegs))}

    @guarded.post("/show", include_in_schema=False)
    async def show(request: Request) -> Response:
        with gate.admitted(request) as limited:
            return JSONResponse(await uploads.show_upload(limited, batcher, limits))

    @guarded.post("/setup")
    async def setup(request: Request) -> dict[str, Any]:
        """Label Studio sends its labelling configuration here."""
        with gate.admitted(request) as limited:
            return backend.set_up(uploads.parsed_json(await limited.body() or b"{}", "The request"))

    @app.post("/webhook")
    async def webhook() -> dict[str, str]:
        """Label Studio tells of each new annotation here, without the token. Nothing is read, and nothing is learnt."""
        return {"status": "ignored"}

    @app.get("/livez")
    @app.get("/health")
    async def alive() -> dict[str, str]:
        """Label Studio asks at `/health`."""
        return {"status": "UP"}

    @app.get("/readyz", responses={503: {"description": "The model is still warming up."}})
    async def ready() -> dict[str, str]:
        if not batcher.is_warm:
            raise HTTPException(503, "The model is still warming up.", {"Retry-After": "1"})
        return {"status": "READY"}

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_bytes())

    app.include_router(guarded)
    return app


def _offered_token(request: Request) -> bytes:
    """Label Studio can send only a name and a password, and the token is then the password."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1")
