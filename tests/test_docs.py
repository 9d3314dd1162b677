"""Runs the Python examples of the README and of every page in docs/, one process for each page."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from reference import draw_signals
from safetensors.numpy import save_file

import mrc_jax as mrc

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# Every other page compiles several programs, and is marked slow.
QUICK_PAGES = {"files.md"}

# Stands in for dask_jobqueue, so that no example submits a job to a real SLURM queue.
LOCAL_JOBQUEUE = """
from distributed import LocalCluster

class SLURMCluster(LocalCluster):
    def __init__(self, **job_options):
        super().__init__(n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None)

    def adapt(self, **limits):
        pass
"""
PHASE_SWEEP = """
task = "estimate"
dictionary = "gaussian:8x16"
samples = 1000
grid = { sparsity = [1, 2] }
"""
# Variables that a page describes as the reader's own.
READER_VARIABLES = {
    "learning.md": "import numpy; activations = numpy.load('activations.npy'); b_dec = 0.0",
}


def read_examples(page):
    """Returns the page's Python blocks as one program."""
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return "\n".join(map(textwrap.dedent, blocks))


PAGES = [
    pytest.param(page, id=page.name, marks=() if page.name in QUICK_PAGES else pytest.mark.slow)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if read_examples(page)
]


@pytest.fixture
def example_directory(tmp_path):
    """A working directory with the input files that the examples name."""
    dictionary = np.asarray(mrc.dictionaries.gaussian(256, 512))
    signals = draw_signals(dictionary, mrc.coefficients.flat(4), 2000, 0.01)
    np.save(tmp_path / "activations.npy", signals)
    save_file({"W_dec": np.ascontiguousarray(dictionary.T)}, tmp_path / "sae.safetensors")
    (tmp_path / "phase.toml").write_text(PHASE_SWEEP)
    (tmp_path / "dask_jobqueue.py").write_text(LOCAL_JOBQUEUE)
    return tmp_path


def test_page_discovery_finds_the_readme_and_docs():
    assert {"README.md", "tutorial.md", *QUICK_PAGES} <= {page.id for page in PAGES}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_without_error(page, example_directory):
    # The suite needs no GPU, and the CPU runs the same code.
    examples = read_examples(page).replace('device="gpu"', 'device="cpu"')
    result = subprocess.run(
        [sys.executable, "-c", f"{READER_VARIABLES.get(page.name, '')}\n{examples}"],
        cwd=example_directory,
        env={**os.environ, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
