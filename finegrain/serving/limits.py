"""What the server refuses, before it does the work."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.types import Message

from finegrain.data.boxes.box import clipped, extent_of
from finegrain.data.decode import PictureError
from finegrain.data.frames import header_of
from finegrain.data.imageset import ImageSet

FILES = 256
_LARGEST_PICTURES = 10
"""A request may have as many pixels as so many of the largest pictures."""
_SILENT_SECONDS = 30
_WAITING_BYTES = 1e9


@dataclass(frozen=True)
class Limits:
    megabytes: float = 64
    """Of one request."""
    megapixels: float = 64
    """Of one picture."""
    boxes: int = 2000
    """Of one request."""
    queue: int = 64
    """The requests that have been accepted and not yet answered."""

    @property
    def max_bytes(self) -> int:
        return round(self.megabytes * 1e6)

    def too_large(self) -> HTTPException:
        return HTTPException(413, f"A request may have {self.megabytes:g} MB. Send fewer or smaller pictures at once.")

    def check_pictures(self, names: Sequence[str], contents: Sequence[bytes]) -> None:
        for name, content in zip(names, contents, strict=True):
            with suppress(PictureError):  # It will get its own error.
                width, height, _ = header_of(content, max_pixels=float("inf"))
                if width * height > self.megapixels * 1e6:
                    limit = f"{self.megapixels:g} megapixels"
                    raise HTTPException(413, f"{name}: {width}x{height} is over the limit of {limit}. Reduce it.")

    def check_work(self, images: ImageSet) -> None:
        """A few kilobytes can hold billions of pixels, in pictures to decode or in boxes to cut out of them."""
        pixels, limit = 0, _LARGEST_PICTURES * self.megapixels
        for path, boxes in images.table.groupby("path").box:
            with suppress(PictureError):
                width, height, _ = header_of(images.sources[""].open(path), max_pixels=float("inf"))
                extents = (extent_of(clipped(box, width, height)) for box in boxes if box)
                pixels += width * height + sum(across * down for _, _, across, down in extents)
        if pixels > limit * 1e6:
            raise HTTPException(
                413,
                f"The pictures and boxes have {pixels / 1e6:,.0f} megapixels in all, and a request may have "
                f"{limit:,.0f}. Send fewer at once.",
            )

    def check_boxes(self, count: int) -> None:
        if count > self.boxes:
            raise HTTPException(422, f"There are {count:,} boxes, and a request may have {self.boxes:,}. Divide them.")


class Gate:
    """Counts the requests that are in. Only the event loop's thread comes here."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._requests, self._bytes = limits, 0, 0

    @contextmanager
    def admitted(self, request: Request) -> Iterator[Request]:
        """Yields the request with a body that cannot outgrow the limit, whatever its headers say."""
        limits, received = self._limits, 0
        if int(request.headers.get("content-length", 0)) > limits.max_bytes:
            raise limits.too_large()
        if self._requests >= limits.queue or self._bytes > max(_WAITING_BYTES, limits.max_bytes):
            message = f"The server is busy: its queue holds {limits.queue} requests. Try again in a moment."
            raise HTTPException(503, message, {"Retry-After": "1"})

        async def receive() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(request.receive(), _SILENT_SECONDS)
            except TimeoutError:
                raise HTTPException(408, f"Nothing has come for {_SILENT_SECONDS} seconds.") from None
            received += len(message.get("body", b""))
            self._bytes += len(message.get("body", b""))
            if received > limits.max_bytes:
                raise limits.too_large()
            return message

        self._requests += 1
        try:
            yield Request(request.scope, receive)
        finally:
            self._requests -= 1
            self._bytes -= received
