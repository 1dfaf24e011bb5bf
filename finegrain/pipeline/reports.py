from pathlib import Path


def report(runs, out, **k):
    return Path(out)
