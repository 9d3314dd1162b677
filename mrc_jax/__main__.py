"""The entry point of `mrc-jax` and of `python -m mrc_jax`."""

import gc
import sys

from mrc_jax.cli.interrupts import stop_at_once

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run() -> None:
    stop_at_once()
    # Importing JAX and tracing make very many objects that live on, and searching them takes long.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from mrc_jax.cli.app import main
    from mrc_jax.cli.cache import keep_compilations
    from mrc_jax.cli.xla_log import install_log_filter

    install_log_filter()
    keep_compilations()
    status = main()
    gc.freeze()  # Nor need Python search them as it exits.
    sys.exit(status)


if __name__ == "__main__":
    run()
