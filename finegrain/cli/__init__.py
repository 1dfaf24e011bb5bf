"""The command line: it parses arguments, calls the public functions and prints."""

import logging
import sys

from finegrain._util.errors import InputError, RunError, running_short
from finegrain._util.parallel import is_main_process
from finegrain.cli.commands import app

_FAULTS_SHOWN = 50
_INTERRUPTED = 130


class _Printer(logging.Handler):
    """Prints through the console of the progress bars, and each warning once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from finegrain._util.progress import console

        text = record.getMessage()
        if record.levelno < logging.WARNING:
            console.print(text)
        elif text not in self._warned:
            self._warned.add(text)
            console.print(f"{record.levelname.lower()}: {text}", style="yellow")


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 for bad input, and with 1 for work that could not be finished."""
    log, printer = logging.getLogger("finegrain"), _Printer()
    log.addHandler(printer)
    log.setLevel(logging.INFO if is_main_process() else logging.CRITICAL)
    try:
        with running_short():
            app(arguments, prog_name="finegrain")
    except InputError as error:
        more = len(error.faults) - _FAULTS_SHOWN
        _fail(2, *error.faults[:_FAULTS_SHOWN], *([f"and {more:,} more faults."] if more > 0 else []))
    except RunError as error:
        _fail(1, str(error))
    except OSError as error:
        _fail(
            2,
            f"{error.filename}: {error.strerror}. Check the path and its permissions."
            if error.filename
            else str(error),
        )
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            _fail(_INTERRUPTED, "Interrupted. Repeat the command to go on from the last checkpoint.")
        raise
    finally:
        log.removeHandler(printer)


def _fail(code: int, *messages: str) -> None:
    for message in messages:
        print(f"error: {message}", file=sys.stderr)
    sys.exit(code)
