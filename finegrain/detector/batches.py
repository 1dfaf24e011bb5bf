"""Running a detector over very many files. The work is kept in parts, which processes share and a kill leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from finegrain.compute.large_tensors import joined
from finegrain.compute.tensor_files import load_tensors, read_tensor_info, save_tensors
from finegrain.detector.bundle import Bundle
from finegrain.detector.judging import Seen, look_at
from finegrain.detector.reading import name_of
from finegrain.models.outputs import Outputs
from finegrain.runs.run import WEIGHTS
from finegrain.runtime.hashing import digest, file_stamp
from finegrain.runtime.locks import locked
from finegrain.runtime.paths import cache_folder
from finegrain.runtime.progress import progress

PART = 256


@dataclass(frozen=True)
class FileBatch:
    detector: Path
    paths: Sequence[Path]
    banner: int | None

    def load(self) -> Bundle:
        bundle = Bundle.load(self.detector)
        return bundle if self.banner is None else replace(bundle, reader=replace(bundle.reader, banner=self.banner))

    @cached_property
    def _parts(self) -> dict[Path, Sequence[Path]]:
        made_by = [file_stamp((self.detector / name).resolve()) for name in ("detector.json", WEIGHTS)], self.banner

        def stamp(path: Path) -> str:
            return file_stamp(path.absolute()) if path.exists() else str(path)

        parts = (self.paths[start : start + PART] for start in range(0, len(self.paths), PART))
        names = ((digest(made_by, number, list(map(stamp, own))), own) for number, own in enumerate(parts))
        return {cache_folder("batches") / f"{name}.safetensors": own for name, own in names}

    def work(self, bundle: Bundle, worker: int, workers: int) -> None:
        """Does this worker's share of the parts."""
        own = list(self._parts.items())[worker::workers]
        with progress("Predicting", sum(len(paths) for _, paths in own)) as advance:
            for file, paths in own:
                self._part(bundle, file, paths, advance)

    def _part(self, bundle: Bundle, file: Path, paths: Sequence[Path], advance: Callable[[float], None]) -> Seen:
        with locked(file):
            if read_tensor_info(file) is None:
                seen = look_at(bundle, paths, str(self.detector), advance)
                save_tensors(file, seen.outputs, seen.errors)
                return seen
            outputs, errors = load_tensors(file)
        advance(len(paths))
        return Seen(list(map(name_of, paths)), errors, Outputs(outputs))

    def parts(self, bundle: Bundle) -> Iterator[Seen]:
        """In order. One that no worker has done is done now."""
        with progress("Predicting", len(self.paths)) as advance:
            for file, paths in self._parts.items():
                yield self._part(bundle, file, paths, advance)

    def whole(self, bundle: Bundle) -> Seen:
        """The outputs of all the pictures, which are themselves never all in memory."""
        errors: list[str] = []
        parts = []
        for seen in self.parts(bundle):
            errors += seen.errors
            parts.append(seen.outputs)
        return Seen(list(map(name_of, self.paths)), errors, Outputs(joined(parts, errors.count(""))), self.paths)

    def forget(self) -> None:
        for file in self._parts:
            file.unlink(missing_ok=True)
