"""Progress, on standard error."""

import collections
import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import rich.console
import rich.progress

# Where standard error is a log file, a sweep writes a line after the first number of seconds,
# and then at intervals that double up to the second.
_LOG_SECONDS = (10.0, 600.0)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Any], None]]:
    """Yields a task's callback, which draws a bar if there is a terminal."""
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(
        "{task.description}",
        rich.progress.BarColumn(),
        "{task.fields[samples]:,} samples",
        rich.progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task("preparing", total=None, samples=0)
        yield lambda now: bar.update(
            task, description=now.stage, total=1, completed=now.fraction, samples=now.samples
        )


@contextlib.contextmanager
def sweep_progress() -> Iterator[Callable[[Any], None]]:
    """Yields a sweep's callback, which adds the time left, and writes lines to a log file."""
    began, due = time.monotonic(), _LOG_SECONDS[0]
    # The pace is that since the older mark, and never includes the first point's compilation.
    marks = collections.deque([(0.0, 0.0)], maxlen=2)

    def show(now: Any) -> None:
        nonlocal due
        elapsed, stage = time.monotonic() - began, now.stage
        if elapsed > 2 * marks[-1][0] and now.fraction > marks[-1][1]:
            marks.append((elapsed, now.fraction))
        if marks[0][1] and (gained := now.fraction - marks[0][1]) > 0:
            left = min(round((elapsed - marks[0][0]) * (1 - now.fraction) / gained), 10**12)
            stage += f", about {datetime.timedelta(seconds=left)} left"
        draw(now._replace(stage=stage))
        if elapsed > due and not sys.stderr.isatty():
            print(stage, file=sys.stderr)
            due = elapsed + min(elapsed, _LOG_SECONDS[1])

    with progress_bar() as draw:
        yield show
