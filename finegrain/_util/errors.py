"""Errors that a user can act on."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress


class InputError(ValueError):
    """Bad input. Each fault names its file, its place and the fix."""

    def __init__(self, *faults: str) -> None:
        self.faults = list(dict.fromkeys(faults))
        super().__init__("\n".join(self.faults))


class RunError(RuntimeError):
    """Valid input on which the work could not be finished."""


class Faults:
    """Collects faults, so that a user sees them all at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, *faults: str) -> None:
        self.found.extend(faults)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(*error.faults)

    def raise_any(self) -> None:
        if self.found:
            raise InputError(*self.found)


def suggest(name: str, options: Iterable[str]) -> str:
    """A sentence that offers the nearest option, or else lists some."""
    by_folded = {option.casefold(): option for option in options}
    if close := difflib.get_close_matches(name.casefold(), by_folded):
        best = next((option for option in close if sorted(option) == sorted(name.casefold())), close[0])
        return f"Did you mean '{by_folded[best]}'?"
    return f"Choose from {listed(sorted(by_folded.values()), 16)}." if by_folded else "Remove it."


def listed(names: Iterable[object], limit: int = 8) -> str:
    """The first few names in quotes, and how many more there are."""
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def counted(count: int, noun: str, plural: str = "") -> str:
    """As in `1 picture` and `1,200 pictures`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def install_command(extra: str) -> str:
    """It names the extra's own packages. finegrain is not on PyPI, so its name would find nothing, or a stranger's."""
    from importlib.metadata import PackageNotFoundError, requires

    with suppress(PackageNotFoundError):
        needs = (line.replace('"', "'").partition(";") for line in requires("finegrain") or [])
        if packages := [f'"{package.strip()}"' for package, _, marker in needs if f"extra == '{extra}'" in marker]:
            return f"pip install {' '.join(packages)}"
    return f"pip install '.[{extra}]', in a checkout of finegrain"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs '{error.name}' from the extra '{extra}'. Run: {install_command(extra)}"
        ) from error


@contextmanager
def running_short() -> Iterator[None]:
    """Turn a full disk or too little memory into a `RunError` that says what to do."""
    try:
        yield
    except (OSError, MemoryError, RuntimeError) as error:
        code = error.errno if isinstance(error, OSError) else None
        if isinstance(error, OSError) and code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RunError(
                f"{error.filename or 'The disk'}: {error.strerror}. Free some space, as `finegrain cache` may help "
                "you to, then repeat the command."
            ) from error
        signs = ("out of memory", "allocate memory", "bad_alloc")
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in signs):
            raise RunError(
                "There is too little memory. Free some and repeat the command, or lower train.batch_size or "
                "model.image_size and choose another --out."
            ) from error
        raise
