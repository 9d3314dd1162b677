"""The command line's cache of compiled programs: where it lies, its size, and its repair.

JAX does the reading and writing. Its own size limit needs a file lock around every access, which
many jobs with one home on NFS would queue for, and it never replaces an entry that is damaged.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

MAX_BYTES = 2**28

# JAX's warning names the program. The names of its entries begin with that and a hyphen.
_ENTRY_ERROR = "Error (?:reading|writing) persistent compilation cache entry for '(.*?)'"


def keep_compilations() -> None:
    """Lets the next run reuse compiled programs, unless the user has set up JAX's cache.

    It must be called before JAX is imported.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # With no home to write to, compile afresh.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mrc-jax")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            _remove_entries_on_error(folder)
            _trim(folder)


def _trim(folder: Path) -> None:
    """Removes the least recently used files, until the rest fit in `MAX_BYTES`."""
    files = []
    for parent, _, names in os.walk(folder):  # On a GPU, XLA keeps its tuning in a subfolder.
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):  # Another command may be trimming too.
                status = os.stat(path)
                files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)


def _remove_entries_on_error(directory: Path) -> None:
    """Replaces JAX's warning of a failed read or write by the removal of that program's entries.

    An unreadable entry is then written again. A write that fails, as on a full disk or quota,
    leaves a truncated entry, and costs only a compilation on the next run.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *details: Any, **keywords: Any) -> None:
        if match := re.match(_ENTRY_ERROR, str(message)):
            with contextlib.suppress(OSError):
                for entry in directory.iterdir():
                    if entry.name.startswith(f"{match[1]}-"):
                        entry.unlink(missing_ok=True)
                return
        show_warning(message, *details, **keywords)

    warnings.filterwarnings("always", _ENTRY_ERROR)
    warnings.showwarning = handle_warning
