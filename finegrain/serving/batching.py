"""One thread runs the detector, on all the requests that have gathered while it was busy."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice, pairwise
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image
from torch import Tensor

from finegrain._util.progress import log
from finegrain.data.boxes.results import Verdict, verdicts_of
from finegrain.data.decode import PictureError
from finegrain.data.imageset import ImageSet
from finegrain.data.reading import Pixels
from finegrain.detector.detector import Detector
from finegrain.detector.rule import nearest_classes

_PICTURES_AT_ONCE = 64


class Answer(NamedTuple):
    rows: list[dict[str, Any]]
    """Those of `predict`'s table, with None for a missing number."""
    verdicts: list[Verdict | None]
    """Only if they were asked for."""
    nearest: list[int]
    features: list[Tensor]
    """These two are of the pictures that are not broken."""


class _Job(NamedTuple):
    pictures: Sequence[Pixels | PictureError]
    """The model's inputs; or for a broken picture, the reason."""
    wants_verdicts: bool
    future: Future[Answer]


class Batcher:
    """It never waits for a batch to fill, so a lone request loses no time."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self._waiting = detector, SimpleQueue[_Job | None]()
        self._thread = threading.Thread(target=self._work, name="finegrain detector", daemon=True)
        self.is_warm = False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """After what it has been given."""
        self._waiting.put(None)
        self._thread.join()

    async def judge(self, images: ImageSet, wants_verdicts: bool = False) -> Answer:
        """Decode a request's pictures in other threads, and queue a few at a time, so that it holds up no other."""
        encoder, answer = self.detector.encoder, Answer([], [], [], [])
        count, decoded = min(encoder.batch_size, _PICTURES_AT_ONCE), encoder.decoded(images)
        for _ in range(0, len(images), count):
            pixels = await asyncio.to_thread(lambda: list(islice(decoded, count)))
            for so_far, more in zip(
                answer, await asyncio.wrap_future(self.submit(pixels, wants_verdicts)), strict=True
            ):
                cast(list[Any], so_far).extend(cast(list[Any], more))
        return answer

    def submit(self, pictures: Sequence[Pixels | PictureError], wants_verdicts: bool = False) -> Future[Answer]:
        self._waiting.put(job := _Job(pictures, wants_verdicts, Future()))
        return job.future

    def _work(self) -> None:
        try:
            blank = next(self.detector.encoder.decoded(self.detector.read(Image.new("RGB", (256, 256)))))
            for count in (1, 2):  # One picture and several may take different engines.
                self._answers([_Job([blank] * count, False, Future())])
            self.is_warm = True
        except Exception:
            log.exception("The detector cannot run")
        while (first := self._waiting.get()) is not None:
            self._finish([job for job in self._gathered(first) if job.future.set_running_or_notify_cancel()])

    def _gathered(self, first: _Job) -> list[_Job]:
        jobs = [first]
        while not self._waiting.empty() and sum(len(job.pictures) for job in jobs) < _PICTURES_AT_ONCE:
            if (job := self._waiting.get()) is None:
                self._waiting.put(None)
                break
            jobs.append(job)
        return jobs

    def _finish(self, jobs: Sequence[_Job]) -> None:
        try:
            answers = self._answers(jobs)
        except Exception as error:
            for job in jobs:  # Each alone, so that only the one at fault fails.
                if len(jobs) > 1:
                    self._finish([job])
                else:
                    job.future.set_exception(error)
            return
        for job, answer in zip(jobs, answers, strict=True):
            job.future.set_result(answer)

    def _answers(self, jobs: Sequence[_Job]) -> list[Answer]:
        detector, pixels = self.detector, [picture for job in jobs for picture in job.pictures]
        found = detector.judge(detector.encoder.encode_decoded(pixels))
        table, verdicts = found.to_frame(), list[Verdict | None]()
        if any(job.wants_verdicts for job in jobs):
            verdicts = verdicts_of(table, found.confidences().tolist(), detector.classes)
        names = table.columns.tolist()
        rows = [dict(zip(names, map(_for_json, row), strict=True)) for row in table.to_numpy(object).tolist()]
        ends = np.cumsum([0, *(len(job.pictures) for job in jobs)]).tolist()
        sound = np.append(0, found.images.is_usable.cumsum())
        nearest, features = nearest_classes(found.outputs).tolist(), list(found.outputs.features)
        return [
            Answer(
                rows[start:end],
                verdicts[start:end],
                nearest[sound[start] : sound[end]],
                features[sound[start] : sound[end]],
            )
            for start, end in pairwise(ends)
        ]


def _for_json(value: Any) -> Any:
    return None if isinstance(value, float) and not np.isfinite(value) else value
