"""The command line."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from reference import PLANE

import mrc_jax as mrc
from mrc_jax.cli.app import main
from mrc_jax.model.recipes import parse_coefficients


def without_time(record):
    return {
        key: value for key, value in record.items() if key not in ("seconds", "dictionary_name")
    }


def test_estimate_gives_pythons_result(run):
    status, output, errors = run(
        "estimate gaussian:5x11 --dictionary-seed 2 -c 3,4 --noise .1 --samples 1e4 --seed 5 --json"
    )
    dictionary = mrc.dictionaries.gaussian(5, 11, seed=2)
    expected = mrc.estimate(dictionary, [0.8, 0.6], noise=0.1, samples=10**4, seed=5)
    assert (status, errors) == (0, "")
    assert without_time(json.loads(output)) == without_time(expected.to_dict())


def test_the_papers_claims(run):
    def record(line):
        return json.loads(run(f"{line} --json")[1])

    assert record("guarantees dirac-hadamard:16 -S 1")["schnass"]["margin"] == 0.5
    assert record("check plane.npy -c 4,3 -S 1")["guarantees"]["mu"] == pytest.approx(0.8)
    tail = record("tail plane.npy -S 1 --atom 2 --threshold 0.7")
    assert abs(tail["mean"] - 1 / 3) < 4.5 * tail["stderr"]
    assert "critical S      1\n" in run("critical-sparsity plane.npy --level 0.2")[1]


def test_an_interrupt_ends_the_run(tmp_path):
    np.save(tmp_path / "long.npy", 2 * PLANE)
    command = [sys.executable, "-m", "mrc_jax", "estimate", "long.npy", "-S1", "--samples=1e15"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"scaled" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_check_reports_in_words_and_saves(run):
    status, output, _ = run("check plane.npy --coefficients 4,3 --sparsity 1 --save end.npy")
    assert status == 0
    assert output.startswith("not_local_maximum\n")
    assert "m = 2, p = 3" in output
    assert "Schnass         says nothing" in output
    record = json.loads(run("estimate plane.npy -c 4,3 -S 1 --at end.npy --json")[1])
    assert record["objective"]["low"] > 13 / 15 + 0.03


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("flat", mrc.coefficients.flat(3)),
        ("flat:5", mrc.coefficients.flat(5)),
        ("geometric", mrc.coefficients.geometric(3)),
        ("geometric:4,0.5", mrc.coefficients.geometric(4, 0.5)),
        ("power-law:exponent=2,count=9", mrc.coefficients.power_law(9, 2)),
        ("[3, -4]", [0.8, 0.6]),
    ],
)
def test_coefficients_as_text(spec, expected):
    np.testing.assert_allclose(parse_coefficients(spec, 3).build(), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check", "Missing argument"),
        ("check plane.npy", "give sparsity"),
        ("check plane.npy -S 0", "sparsity"),
        ("check plane.npy -S 4", "sparsity"),
        ("check plane.npy -S two", "sparsity"),
        ("check plane.npy -S 1 --sparsty 1", "--sparsity"),
        ("check plane.npy -S 1 --radii a", "radii"),
        ("check plane.npy -S 1 --save nowhere/end.npy", "nowhere"),
        ("check plane.npy -S 1 --save plane.npy", "is the input"),
        ("check plane.npy -c 1,1,1,1", "coefficients"),
        ("check plane.npy -c geometrc -S 1", "did you mean geometric"),
        ("check plane.npy -c geometric:0.9 -S 1", "ratio=RATIO"),
        ("check plane.npy -c 2", "flat:2"),
        ("check plane.npy -c 1,nan", "nan"),
        ("estimate plane.npy -S 1 --samples 0", "samples"),
        ("estimate plane.npy -S 1 --samples 2.5", "samples"),
        ("estimate plane.npy -S 1 --noise -1", "noise"),
        ("estimate plane.npy -S 1 --seed -1", "seed"),
        ("estimate plane.npy -S 1 --device tpu", "no TPU"),
        ("tail plane.npy -S 1", "--threshold"),
        ("tail plane.npy -S 1 --threshold 0.1 --atom 3", "atom"),
        ("critical-sparsity plane.npy --level 1", "level"),
        ("check dirac-hadamard:1048576 -S 4", "dense"),
        ("estimate gausian:4x8 -S 1", "did you mean gaussian"),
        ("estimate gaussian:4 -S 1", "gaussian:MxP"),
        ("estimate gaussian:100000x1000000 -S 1", "GB"),
        ("estimate missing.npy -S 1", "missing.npy: No such file"),
        ("estimate atoms.txt -S 1", "atoms.txt"),
        *((f"estimate {name}.npy -S 1", f"{name}.npy") for name in ("empty", "cut", "objects")),
        ("estimate complex.npy -S 1", "real"),
        ("estimate nan.npy -S 1", "row 0, column 1"),
        ("estimate rows.npy -S 1", "set --layout to"),
        ("estimate gaussian:8x16 -S 400000000000", "at most p = 16"),
        ("estimate gaussian:8x16 -c flat:400000000000 -S 1", "more than the p = 16"),
        ("estimate plane.npy -S 1 --samples 9 --half-width 1", "or --half-width, not both"),
        ("estimate max_samples.npy -S 1", "max_samples.npy: No such file"),
        ("estimate plane.npy -S 1 --signals rows.npy --at plane.npy", "leave out --at"),
        ("estimate plane.npy -S 1 --groups rows.npy", "give --signals"),
        ("estimate plane.npy -S 1 --signals plane.npy", "set --signals-layout to"),
        ("estimate plane.npy --signals rows.npy", "give sparsity"),
        ("learn rows.npy -S 1 --start two.npz", "with --start-variable:"),
        ("estimate plane.npy -S 1 --sparsity 2", "--sparsity/-S is given 2 times"),
        ("estimate plane.npy -S 1 --at plane.npy --at=plane.npy", "--at is given 2 times"),
        ("learn rows.npy -S 1 --replace --no-replace", "--replace/--no-replace is given 2"),
        ("sweep grid.toml -o first --out second", "--out/-o is given 2 times"),
        ("learn rows.npy plane.npy --layout rows -S 1", "plane.npy has signals of length 3"),
        ("learn plane.npy rows.npy -S 1 --save rows.npy", "is the input"),
        ("learn rows.npy -S 1 --atoms 134217728 --save big.mat", "under 2 GiB"),
        ("learn --truth dirac-hadamard:16384 -S 1 --signal-count 9 --save big.mat", "under 2 GiB"),
        ("check dirac-hadamard:16384 -S 1 --save big.MAT", "under 2 GiB"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(run, tmp_path, line, message):
    (tmp_path / "empty.npy").touch()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "plane.npy").read_bytes()[:-5])
    np.save("objects.npy", PLANE.astype(object))
    np.save("complex.npy", PLANE * 1j)
    np.save("nan.npy", PLANE * [1, np.nan, 1])
    np.save("rows.npy", PLANE.T)
    np.savez("two.npz", PLANE, PLANE)
    status, output, errors = run(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


@pytest.mark.slow
def test_a_second_run_compiles_nothing(tmp_path):
    command = [sys.executable, "-m", "mrc_jax", "estimate", "dirac-dct:6", "-S", "1", "--json"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert without_time(json.loads(first.stdout)) == without_time(json.loads(second.stdout))
    assert "PERSISTENT COMPILATION CACHE MISS" in first.stderr
    assert "PERSISTENT COMPILATION CACHE MISS" not in second.stderr


def test_learning_and_given_signals(run, tmp_path):
    np.savetxt("signals.csv", np.repeat(np.eye(4), 50, axis=0), delimiter=",")
    status, output, _ = run("learn signals.csv --atoms 4 -S 1 --save atoms.mat --json")
    assert (status, json.loads(output)["unused_atoms"]) == (0, [])
    assert mrc.recovery(mrc.load_dictionary("atoms.mat"), np.eye(4)).distance < 1e-6
    score = json.loads(run("estimate atoms.mat --signals signals.csv -S 1 --json")[1])
    assert score["mean"] == pytest.approx(1)
    assert "The signals ran out" in run("check atoms.mat --signals signals.csv -S 1")[1]
    assert run("check atoms.mat --signals signals.csv -S 1 --noise 1")[0] == 2
    assert run("learn signals.csv --atoms 4 -S 1 --save signals.csv")[0] == 2
    assert run("plot atoms.mat")[0] == 0
    assert (tmp_path / "atoms.mat.png").exists()


def test_the_report_outlasts_a_save_that_fails(run, monkeypatch, caplog):
    def fail(_):
        raise OSError("the disk is full")

    np.save("signals.npy", np.repeat(np.eye(4), 50, axis=0))
    assert run("learn signals.npy --atoms 4 -S 1")[0] == 0
    assert "without --save" in caplog.text
    monkeypatch.setattr("os.fsync", fail)
    status, output, errors = run("learn signals.npy --atoms 4 -S 1 --save atoms.npy")
    assert (status, "residual" in output, "full" in errors) == (1, True, True)


SIGNAL_ITSELF = """
import contextlib, os, sys
from mrc_jax.__main__ import run
from mrc_jax.cli import commands
stop = lambda progress: progress.dictionary is None or os.kill(os.getpid(), {})
commands.progress_bar = lambda: contextlib.nullcontext(stop)
run()
"""


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("learn signals.npy --atoms 3 -S 1", signal.SIGINT),
        pytest.param("check plane.npy -c 4,3 -S 1", signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_a_signal_saves_the_unfinished_dictionary(run, tmp_path, line, number):
    np.save("signals.npy", np.random.default_rng(0).standard_normal((99, 2)))
    for name in ("atoms.npy", "atoms.unfinished.npy"):
        (tmp_path / name).write_text("earlier")
    command = [
        sys.executable,
        "-c",
        SIGNAL_ITSELF.format(number),
        *line.split(),
        "--save=atoms.npy",
    ]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == -number
    assert "unfinished dictionary is in atoms.unfinished-2.npy" in ended.stderr
    np.testing.assert_allclose(
        np.linalg.norm(np.load("atoms.unfinished-2.npy"), axis=0), [1] * 3, 1e-6
    )
    assert {(tmp_path / name).read_text() for name in ("atoms.npy", "atoms.unfinished.npy")} == {
        "earlier"
    }


def test_save_dictionary_rejects_mat_file_of_2_gib(tmp_path):
    with pytest.raises(mrc.InputError, match="under 2 GiB"):
        mrc.save_dictionary(tmp_path / "big.mat", np.broadcast_to(1.0, (2**14, 2**14)))


@pytest.mark.parametrize(("option", "name"), [("--save", "link.npy"), ("--plot", "link.png")])
def test_output_link_into_missing_directory_is_rejected_before_the_run(run, option, name):
    os.symlink(f"missing/{name}", name)
    status, output, errors = run(f"check plane.npy -S 1 {option} {name}")
    assert (status, output) == (2, "")
    assert "missing is not a writable directory" in errors


IGNORED_SIGINT_SCRIPT = """
import os, signal
from mrc_jax.cli import interrupts
signal.signal(signal.SIGINT, signal.SIG_IGN)
interrupts.stop_at_once()
os.kill(os.getpid(), signal.SIGINT)
with interrupts.deferred_stop() as poll:
    poll()
    os.kill(os.getpid(), signal.SIGINT)
    poll()
with interrupts.before_stopping(lambda: print("saved", flush=True)):
    os.kill(os.getpid(), signal.SIGINT)
    print("running", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
"""


def test_ignored_sigint_stays_ignored_while_sigterm_saves_and_terminates():
    process = subprocess.run([sys.executable, "-c", IGNORED_SIGINT_SCRIPT], capture_output=True)
    assert (process.returncode, process.stdout.split()) == (-signal.SIGTERM, [b"running", b"saved"])


@pytest.mark.parametrize("name", ["relative_error test.npy", "./a  half_width (--b).npy"])
def test_file_name_is_printed_unchanged_in_errors_and_reports(run, capsys, name):
    arguments = ["estimate", name, "-S", "1", "--samples", "100"]
    assert main(arguments) == 2
    assert f"error: {name.removeprefix('./')}: No such file" in capsys.readouterr().err
    np.save(name, PLANE)
    assert main(arguments) == 0
    assert name in capsys.readouterr().out


def test_array_names_are_printed_unchanged(run):
    np.savez("two.npz", half_width=PLANE, max_samples=PLANE)
    errors = run("estimate two.npz -S 1")[2]
    assert "half_width" in errors
    assert "with --variable" in errors


def test_plot_draws_complex_file_with_real_form(run, tmp_path):
    np.save("complex.npy", 1j * np.eye(4))
    assert "--real-form" in run("plot complex.npy")[2]
    assert run("plot complex.npy --real-form")[0] == 0
    assert (tmp_path / "complex.npy.png").exists()
