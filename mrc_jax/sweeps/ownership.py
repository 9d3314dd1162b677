"""Tells a table that we wrote from a file with a user's work in it, and keeps a copy of the latter.

Before a table goes into place, an empty file named by its digest is made in `.tables/`. These
marks are only ever added, so they need no lock, and a process may be killed between any two steps.
"""

import hashlib
import itertools
import logging
import os
import shutil
import stat
from io import BufferedReader
from pathlib import Path

from mrc_jax.base.atomic import replacing

_MARKS = ".tables"

logger = logging.getLogger(__name__)


def mark_as_ours(folder: Path, table: Path) -> None:
    """Records that the sweep in `folder` wrote a table with these very bytes."""
    (folder / _MARKS).mkdir(exist_ok=True)
    with table.open("rb") as file:
        (folder / _MARKS / _digest(file)).open("a").close()


def keep_unless_ours(path: Path) -> None:
    """Copies the file at `path` to a new name, unless it is a table that a sweep left there."""
    folder = path.parent
    try:
        # Another run may replace the file meanwhile, so everything is read through one handle.
        file = path.open("rb")
    except FileNotFoundError:
        return
    with file:
        if not (folder / _MARKS / _digest(file)).exists():
            copy = _copy(file, path)
            logger.warning("%s may hold work of yours, so its contents are kept as %s", path, copy)


def _copy(file: BufferedReader, path: Path) -> Path:
    """Returns a copy beside `path`. It is named by its contents, so rival runs make only one."""
    digest = _digest(file)
    for number in itertools.count(1):
        copy = path.with_stem(f"{path.stem}-kept-{digest[:8]}" + f"-{number}" * (number > 1))
        if not os.path.lexists(copy):
            break
        if copy.is_file() and not copy.is_symlink():
            with copy.open("rb") as earlier:
                if _digest(earlier) == digest:
                    return copy
    with replacing(copy) as draft, draft.open("wb") as written:
        file.seek(0)
        shutil.copyfileobj(file, written)
        draft.chmod(stat.S_IMODE(os.fstat(file.fileno()).st_mode) | stat.S_IRUSR | stat.S_IWUSR)
    return copy


def _digest(file: BufferedReader) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()
