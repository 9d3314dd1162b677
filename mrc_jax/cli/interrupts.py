"""What Ctrl-C and SIGTERM do.

The handlers never raise: the exception would often land in JAX's garbage collection hook, and be
lost. Nor does the exit wait for threads, which may be deep in a compilation.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_Handler = Callable[[int, object], None]


def stop_at_once() -> None:
    """From now on, either signal ends the process, unless the parent process had it ignored."""
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _terminate_process)


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], None]]:
    """Yields a function to poll. From its first call, a signal lets the block tidy up first.

    A second signal ends the process at once.
    """
    received: list[int] = []

    def record_signal(number: int, _: object) -> None:
        received.append(number)
        _replace_handler(record_signal, _terminate_process)

    def poll() -> None:
        if received:
            raise KeyboardInterrupt
        _replace_handler(_terminate_process, record_signal)

    try:
        yield poll
    finally:
        _replace_handler(record_signal, _terminate_process)
        if received:
            print("stopped: what was finished is kept; run again to resume", file=sys.stderr)
            _terminate_process(received[0])


@contextlib.contextmanager
def before_stopping(last_act: Callable[[], None]) -> Iterator[None]:
    """Meanwhile, a signal runs `last_act` and then ends the process. A second ends it at once."""

    def handle_signal(number: int, _: object) -> None:
        _replace_handler(handle_signal, _terminate_process)
        try:
            last_act()
        except OSError as error:
            print("error:", error, file=sys.stderr)
        finally:
            _terminate_process(number)

    _replace_handler(_terminate_process, handle_signal)
    try:
        yield
    finally:
        _replace_handler(handle_signal, _terminate_process)


def _replace_handler(old_handler: _Handler, new_handler: _Handler) -> None:
    """Changes only the signals that have `old_handler`, so SIG_IGN and a host's handlers stay."""
    for number in _SIGNALS:
        if signal.getsignal(number) is old_handler:
            signal.signal(number, new_handler)


def _terminate_process(number: int, _: object = None) -> NoReturn:
    """Terminates by signal `number`. A shell ends its loop for that, and not for an exit status."""
    if sys.stderr.isatty():
        os.write(sys.stderr.fileno(), b"\n\x1b[?25h")  # The progress bar hides the cursor.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The default action does not apply to PID 1, as in a container.
