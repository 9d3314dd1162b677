"""Removes one false error from XLA's log, and forwards everything else.

On a CPU with AVX-512, jaxlib 0.10 compiles with two tuning preferences. When it loads the program
from the compilation cache, it logs each as a missing CPU feature that "could lead to execution
errors such as SIGILL", and then runs the program correctly. XLA's only control is a minimum
severity, which would also hide real errors.

XLA writes to file descriptor 2. The filter is a child process, this file run as a script, because
a thread could not forward the last message of a process that aborts.
"""

import os
import sys

_FALSE_ERRORS = (
    b"Target machine feature +prefer-no-gather is not",
    b"Target machine feature +prefer-no-scatter is not",
)
_STDERR_DESCRIPTOR = 2


def install_log_filter() -> None:
    """Routes file descriptor 2 through the filter. `sys.stderr` bypasses the filter."""
    import subprocess  # The child process needs neither import.

    from jaxlib.version import __version__ as jaxlib_version

    if not jaxlib_version.startswith("0.10.") or sys.stderr is None:
        return
    # In its own session, the child does not receive the terminal's Ctrl-C. It exits at end of file.
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert child.stdin is not None
    sys.stderr = os.fdopen(
        os.dup(_STDERR_DESCRIPTOR),
        "w",
        buffering=1,
        encoding=sys.stderr.encoding,
        errors=sys.stderr.errors,
    )
    with child.stdin:
        os.dup2(child.stdin.fileno(), _STDERR_DESCRIPTOR)


def _forward_lines() -> None:
    for line in sys.stdin.buffer:
        if not any(message in line for message in _FALSE_ERRORS):
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()


if __name__ == "__main__":
    _forward_lines()
