"""Running a detector over very many files. The work is kept in parts, which processes share and a kill leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from finegrain.compute.large_tensors import joined
from finegrain.compute.tensor_files import load_tensors, read_tensor_info, save_tensors
from finegrain.detector.detector import Detector
from finegrain.detector.embedder import EmbeddedBatch
from finegrain.detector.inputs import Crop, Picture, by_frame, frame_of, name_of
from finegrain.models.outputs import Outputs
from finegrain.runs.run import WEIGHTS
from finegrain.runtime.hashing import digest, file_stamp
from finegrain.runtime.locks import locked
from finegrain.runtime.paths import cache_folder
from finegrain.runtime.progress import progress

PART = 256


@dataclass(frozen=True)
class FileBatch:
    folder: Path
    """The detector's."""
    pictures: Sequence[Picture]
    """Files, or crops of files."""
    banner: int | None

    @cached_property
    def _parts(self) -> dict[Path, Sequence[Picture]]:
        made_by = [file_stamp((self.folder / name).resolve()) for name in ("detector.json", WEIGHTS)], self.banner

        def stamp(run: Sequence[Picture]) -> object:
            path, boxes = Path(cast(Path, frame_of(run[0]))), [crop.box for crop in run if isinstance(crop, Crop)]
            return file_stamp(path.absolute()) if path.exists() else str(path), boxes

        parts: list[list[Picture]] = [[]]
        for run in by_frame(self.pictures):  # A frame is never divided, since each part would decode it.
            if len(parts[-1]) >= PART:
                parts.append([])
            parts[-1] += run
        names = ((digest(made_by, number, list(map(stamp, by_frame(part)))), part) for number, part in enumerate(parts))
        return {cache_folder("batches") / f"{name}.safetensors": part for name, part in names}

    def work(self, detector: Detector, worker: int, workers: int) -> None:
        """Does this worker's share of the parts."""
        share = list(self._parts.items())[worker::workers]
        with progress("Predicting", sum(len(paths) for _, paths in share)) as advance:
            for file, paths in share:
                self._part(detector, file, paths, advance)

    def _part(
        self, detector: Detector, file: Path, paths: Sequence[Picture], advance: Callable[[float], None]
    ) -> EmbeddedBatch:
        with locked(file):
            if read_tensor_info(file) is None:
                embedder = detector.bundle.embedder.with_banner(self.banner)
                batch = embedder.embed(paths, detector.bundle.rule.novel, str(self.folder), advance=advance)
                save_tensors(file, batch.outputs, batch.errors)
                return batch
            outputs, errors = load_tensors(file)
        advance(len(paths))
        return EmbeddedBatch(list(map(name_of, paths)), errors, Outputs(outputs), paths)

    def parts(self, detector: Detector) -> Iterator[EmbeddedBatch]:
        """In order. One that no worker has done is done now."""
        with progress("Predicting", len(self.pictures)) as advance:
            for file, paths in self._parts.items():
                yield self._part(detector, file, paths, advance)

    def whole(self, detector: Detector) -> EmbeddedBatch:
        """The outputs of all the pictures, which are themselves never all in memory."""
        errors: list[str] = []
        parts = []
        for batch in self.parts(detector):
            errors += batch.errors
            parts.append(batch.outputs)
        outputs = Outputs(joined(parts, errors.count("")))
        return EmbeddedBatch(list(map(name_of, self.pictures)), errors, outputs, self.pictures)

    def forget(self) -> None:
        for file in self._parts:
            file.unlink(missing_ok=True)
