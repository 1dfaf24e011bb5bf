"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs '{error.name}', which is not installed. "
            f"In finegrain's folder, run: pip install '.[{extra}]'"
        ) from error
