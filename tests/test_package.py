"""The package is free of side effects, and its reference is current."""

import subprocess
import sys
from pathlib import Path

import pytest

from mrc_jax.tasks import registry

ROOT = Path(__file__).parents[1]


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_help_and_option_errors_do_not_import_jax():
    run_python("""
import sys
from mrc_jax.cli.app import main
assert main(["--help"]) == main(["check", "--help"]) == 0
assert main(["check", "gaussian:4x8", "--sparsity", "0"]) == 2
assert "jax" not in sys.modules
""")


def test_the_library_leaves_jax_as_it_found_it():
    run_python("""
import os, jax, optax
from jax._src import xla_bridge
before = dict(jax.config.values), dict(os.environ)
from mrc_jax import *
assert not xla_bridge.backends_are_initialized()
estimate([[1.0]], [1.0], samples=9)
assert before == (dict(jax.config.values), dict(os.environ))
""")


def test_a_signature_that_differs_from_its_record_is_refused():
    def tail_probability(dictionary, coefficients, *, threshold): ...

    with pytest.raises(TypeError, match="differs"):
        registry.TAIL.implemented_by(tail_probability)


def test_the_reference_is_up_to_date():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/reference.py"]).decode()
    assert made == (ROOT / "docs/reference.md").read_text(encoding="utf-8")
