"""Writing a file so that readers see the old one or the new one, and never a part."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_DRAFT_PREFIX = ".mrc-jax-draft-"
# No writer holds a draft for this long, unless it was killed.
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a draft to write, with the same suffix in lower case, and then moves it to `path`.

    A symbolic link is followed and stays a link. A file that is replaced keeps its mode.
    """
    suffix, path = Path(path).suffix.lower(), Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=path.parent) as folder:
        draft = Path(folder, f"draft{suffix}")
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def remove_abandoned_drafts(path: Path) -> None:
    """Removes the drafts that killed processes left beside `path`."""
    for folder in Path(os.path.realpath(path)).parent.glob(f"{_DRAFT_PREFIX}*"):
        with contextlib.suppress(OSError):  # Another process may have removed it, or may own it.
            if folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                shutil.rmtree(folder)
