"""Telling which sample, or which object, each picture of a batch belongs to."""

import os
from pathlib import PurePath

from finegrain._util.errors import InputError, counted, listed
from finegrain._util.tables import column_key
from finegrain.data.groups import BY_FOLDER
from finegrain.data.imageset import ImageSet

_SAMPLE_COLUMNS = ("sample", "sample_id", "deploymentid")


def column_or_pattern(images: ImageSet, given: str) -> list[str]:
    """Name each picture by a column of its table; or else by `folder`, or a pattern in its file's name."""
    columns = {column_key(name): name for name in images.extras}
    if column_key(given) in columns:
        return list(map(str, images.extras[columns[column_key(given)]]))
    return images.groups_by(given)


def samples_of(images: ImageSet, given: str | None) -> list[str]:
    """By default, a table's column `sample` names the samples. Without one, the pictures are one sample."""
    columns = set(map(column_key, images.extras))
    if not (given := given or next((name for name in _SAMPLE_COLUMNS if name in columns), None)):
        return ["all"] * len(images)
    names = column_or_pattern(images, given)
    rows = zip(images.table.name, names, images.is_usable, strict=True)
    if missing := [path for path, name, is_usable in rows if is_usable and not name]:
        others = f", one of the columns {listed(images.extras)}," if columns else ""
        raise InputError(
            f"--sample {given}: it names no sample for {counted(len(missing), 'picture')}, such as {missing[0]}. Write "
            rf"`folder`{others} or a pattern that every file's name holds, such as '(net\d+)_'."
        )
    if given != BY_FOLDER or given in columns:
        return names
    folders = {name: PurePath(os.path.abspath(name)).parts for name in set(names)}
    shared = len(os.path.commonprefix([parts[:-1] for parts in folders.values()]))
    return ["/".join(folders[name][shared:]) for name in names]
