"""What a sweep runs, what it reuses, and the table that it leaves."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from reference import PLANE, assert_agrees, exact, unit
from sweeping import assert_same_tables, read_table

import mrc_jax as mrc
from mrc_jax.engine import sampling, signal_source
from mrc_jax.sweeps import work

SMALL = {"task": "estimate", "dictionary": "gaussian:32x64", "sparsity": 4}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("plane.npy", PLANE)


@pytest.fixture
def drawn(monkeypatch):
    """A list that gains the number of samples in each part of an estimate."""
    counts, real = [], work.resume

    def counting(*arguments, state, **keywords):
        reached = real(*arguments, state=state, **keywords)
        counts.append(reached.result.samples - state.summary.samples)
        return reached

    monkeypatch.setattr(work, "resume", counting)
    return counts


def assert_row_is(row, result):
    assert row["samples"] == result.samples
    for name in ("objective", "failure_rate", "atom_miss_rate", "tie_rate"):
        for part, value in vars(getattr(result, name)).items():
            assert row[f"{name}_{part}"] == (value and pytest.approx(value, rel=2e-5))


@pytest.mark.slow
def test_many_sparsities_share_compilations_and_give_the_results_of_estimate(compilations):
    dictionary = mrc.dictionaries.gaussian(40, 70, seed=1)
    points = [{"sparsity": s} for s in range(17, 33)]
    points += [{"sparsity": s, "coefficients": f"geometric:{k}"} for s, k in ((18, 30), (30, 18))]
    options = {"dictionary": "gaussian:40x70", "points": points, "samples": 3000}
    result = mrc.sweep(task="estimate", grid={"dictionary_seed": [0, 1]}, out="out", **options)
    assert len(compilations) <= 3  # The Gram matrix, the coherence and the sampler.
    rows = result.rows[len(points) :]
    assert_row_is(rows[2], mrc.estimate(dictionary, mrc.coefficients.flat(19), samples=3000))
    c = mrc.coefficients.geometric(30)
    assert_row_is(rows[-2], mrc.estimate(dictionary, c, sparsity=18, samples=3000))
    assert rows[2]["schnass_margin"] == pytest.approx(
        mrc.guarantees(dictionary, mrc.coefficients.flat(19)).schnass.margin, rel=1e-5
    )


def test_short_padded_supports_match_enumeration():
    dictionary = unit(np.random.default_rng(0).standard_normal((9, 6)))
    grid = {"coefficients": [[3, 2], [3, 2, 1]], "sparsity": [1, 2, 3, 4]}
    for row in mrc.sweep(task="estimate", dictionary=dictionary, grid=grid, out="out").rows:
        truth = exact(dictionary, unit(json.loads(f"[{row['coefficients']}]")), row["sparsity"])
        for name, value in truth._asdict().items():
            parts = (row[f"{name}_{part}"] for part in ("mean", "stderr", "low", "high"))
            assert_agrees(mrc.Statistic(*parts), value)


def test_a_wider_grid_and_a_larger_budget_compute_only_what_is_new(drawn):
    mrc.sweep(SMALL, "out", samples=1001)  # This ends inside a block.
    assert mrc.sweep(SMALL, "out", samples=500, batch_size=64, device="cpu").reused == 1
    wider = mrc.sweep(SMALL, "out", samples=1001, grid={"seed": [0, 1]})
    assert (wider.reused, wider.computed) == (1, 1)
    (row,) = mrc.sweep(SMALL, "out", samples=3000).rows
    assert drawn == [1001, 1001, 2000]
    problem = mrc.dictionaries.gaussian(32, 64), mrc.coefficients.flat(4)
    assert_row_is(row, mrc.estimate(*problem, samples=3000))

    for half_width in (4e-3, 1e-3, 2e-3):
        (row,) = mrc.sweep(SMALL, "out", half_width=half_width).rows
    assert_row_is(row, mrc.estimate(*problem, half_width=1e-3))
    assert len(drawn) == 5
    assert sum(drawn) == row["samples"] + 1002
    assert len(read_table("out")) == 2


@pytest.mark.parametrize("budget", [{"samples": 200_003}, {"half_width": 1e-3}])
def test_an_estimate_saved_in_parts_is_the_unbroken_one(monkeypatch, drawn, budget):
    mrc.sweep(SMALL, "whole", **budget)
    monkeypatch.setattr(work, "SAVE_SECONDS", (0, 0))
    mrc.sweep(SMALL, "parts", **budget)
    assert len(drawn) > 3
    assert_same_tables("whole", "parts")


def test_one_point_has_one_identity_however_it_is_written():
    def count(**grid):
        return mrc.sweep(task="estimate", grid=grid, dry_run=True).points

    assert count(dictionary=["dirac-dct:8", "Dirac_DCT:08x16"], sparsity=[2, 2.0, np.int8(2)]) == 1
    assert count(dictionary=[mrc.dictionaries.dirac_dct(8), "dirac-dct:8"], sparsity=2) == 1
    assert count(dictionary="dirac-dct:8", dictionary_seed=range(9), sparsity=2) == 1
    assert count(dictionary="plane.npy", coefficients=["4, 3", "4,3", [4, 3.0]]) == 1
    assert count(dictionary="plane.npy", coefficients=[1, 0.5, 0.3]) == 1
    assert count(dictionary="plane.npy", coefficients=["flat", "geometric"], sparsity=1) == 2
    assert count(dictionary="plane.npy", sparsity=1, noise=[0, -0.0], at=[None, "plane.npy"]) == 1
    assert count(dictionary=[PLANE, np.asfortranarray(PLANE), -np.array(PLANE)], sparsity=1) == 2
    assert (
        count(dictionary="gaussian:4x8", sparsity=1, seed=[0, 2**32], dictionary_seed=[0, 1]) == 4
    )
    steps = {"from": 0, "to": 0.3, "step": 0.1}
    assert count(dictionary="plane.npy", sparsity=1, noise=steps) == 4


def test_budgets_on_an_axis_merge_into_the_largest(caplog):
    (row,) = mrc.sweep(SMALL, "out", grid={"samples": [100, 900, 300]}).rows
    assert row["samples"] == 900
    assert "only in their budget" in caplog.text


def test_a_changed_file_is_never_pooled(caplog):
    spec = {"task": "failure_rate", "dictionary": "plane.npy", "coefficients": "4,3", "sparsity": 1}
    mrc.sweep(spec, "out", samples=1000)
    np.save("plane.npy", unit([[1, 0, 0.01], [0, 1, 1]]))
    (row,) = mrc.sweep(spec, "out", samples=2000).rows
    fresh = mrc.failure_rate(np.load("plane.npy"), [0.8, 0.6], sparsity=1, samples=2000)
    assert row["failure_rate_mean"] == fresh.mean
    assert len({row["dictionary_digest"] for row in read_table("out")}) == 2
    assert "other contents" in caplog.text


def test_impossible_points_are_named_first_and_the_others_run(caplog):
    def callback(_):
        assert "sparsity=65 is impossible: sparsity must be at most p = 64" in caplog.text

    spec = {**SMALL, "points": [{"sparsity": 65}, {}], "samples": 100}
    result = mrc.sweep(spec, "out", callback=callback)
    assert (result.computed, len(result.impossible)) == (1, 1)
    assert [row["status"] for row in read_table("out")] == ["done", "impossible"]


def test_a_failed_point_is_recorded_and_tried_again(monkeypatch):
    def flaky(options, *rest, **keywords):
        if options.seed == 1:
            raise RuntimeError("the card\nfell off")
        return real(options, *rest, **keywords)

    real, spec = work.resume, {**SMALL, "samples": 100, "grid": {"seed": [0, 1, 2]}}
    monkeypatch.setattr(work, "resume", flaky)
    assert list(mrc.sweep(spec, "out").failed.values()) == ["RuntimeError: the card fell off"]
    assert [row["status"] for row in read_table("out")] == ["done", "failed", "done"]
    monkeypatch.setattr(work, "resume", real)
    assert mrc.sweep(spec, "out").computed == 1
    mrc.sweep(spec, "clean")
    assert_same_tables("out", "clean")


@pytest.mark.slow
def test_every_other_task():
    def run(task, **keys):
        result = mrc.sweep(task=task, dictionary="plane.npy", out="out", **keys)
        assert not result.failed
        return result.computed, result.rows[0]

    check = {"coefficients": [4, 3], "sparsity": 1, "noise": 0.01}
    assert run("check", **check, max_seconds=1e-6)[1]["verdict"] == "inconclusive"
    assert run("check", **check)[1]["verdict"] == "not_local_maximum"
    assert run("check_local_maximum", **check, max_seconds=999)[0] == 0
    assert run("check", **check)[1]["refine_samples"] == 2**26
    assert run("guarantees", sparsity=1)[1]["schnass_margin"] == pytest.approx(1 - 1.6)
    tail = {"sparsity": 1, "atom": 2, "threshold": 0.7}
    assert [run("tail", **tail, samples=n)[0] for n in (2000, 1000, 4000)] == [1, 0, 1]
    row = run("tail", **tail, samples=1)[1]
    assert abs(row["probability_mean"] - 1 / 3) < 4.5 * row["probability_stderr"]
    assert run("critical-sparsity", level=0.2)[1]["sparsity"] == 1
    assert pd.read_csv("out/results.csv")["task"].nunique() == 4


@pytest.mark.slow
def test_learning_and_given_signals():
    np.save("signals.npy", np.repeat(np.eye(4), 50, axis=0).T)
    keys = {"task": "learn", "signals": "signals.npy", "layout": "columns", "sparsity": 1}
    result = mrc.sweep(keys, "out", grid={"atoms": [2, 4]})
    assert [row["residual"] for row in result.rows] == pytest.approx([0.5, 0], abs=1e-6)
    assert mrc.sweep(keys, "out", atoms=4, max_iterations=999).reused == 1
    assert mrc.plot(result).axes[0].get_ylabel() == "residual"
    assert [row["noise"] for row in read_table("out")] == ["", ""]

    names = [f"out/{result.rows[1]['file']}", "plane.npy"]
    keys = {"signals": "signals.npy", "signals_layout": "columns", "sparsity": 1, "out": "out"}
    scored, misfit = mrc.sweep(task="sample_criterion", grid={"dictionary": names}, **keys).rows
    assert (scored["criterion_mean"], misfit["status"]) == (pytest.approx(1), "impossible")
    (check,) = mrc.sweep(task="check", dictionary=names[0], **keys).rows
    assert (check["verdict"], check["signals_ran_out"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"sampels": 5}, "did you mean samples"),
        ({"grid": {"noize": [1]}}, "did you mean noise"),
        ({"points": [{"tolerance": 1}]}, "no key 'tolerance'"),
        ({"task": "estimat"}, "did you mean estimate"),
        ({"noise": [0, 1]}, "belongs under grid"),
        ({"grid": {"sparsity": [1]}}, "both under grid and outside"),
        ({"grid": {"noise": [0, 0.1, -1]}}, "noise must be at least 0"),
        ({"grid": {"noise": []}}, "no values"),
        ({"grid": {"seed": range(2000), "noise": range(2000)}}, "4,000,000 points"),
        ({"points": [{}, {"dictionary": "gone.npy"}]}, "gone.npy: No such file"),
        ({"points": [{}, {"dictionary": "dirac-hadamard:12"}]}, "power of two"),
        ({"task": "tail"}, "needs threshold"),
        ({"points": [{"samples": 10**6}, {"half_width": 0.1}]}, "two budgets"),
        ({"dictionary": ["gaussian:4x8", "plane.npy"]}, "belongs under grid"),
        ({"device": "gpuu"}, "device must be"),
        ({"shard": "3/3"}, "from 0 to N - 1"),
    ],
)
def test_the_whole_grid_is_checked_before_anything_is_written(keys, named):
    with pytest.raises(mrc.InputError, match=named):
        mrc.sweep(SMALL, "out", **keys)
    assert not Path("out").exists()


def test_the_table_keeps_text_as_text():
    names = ["=1+1.npy", "wört,er.npy"]
    for sign, name in zip((1, -1), names, strict=True):
        np.save(name, sign * np.array(PLANE))
    mrc.sweep(task="guarantees", sparsity=1, grid={"dictionary": names}, out="out")
    table = pd.read_csv("out/results.csv")
    assert table["dictionary"].tolist() == ["'=1+1.npy", "wört,er.npy"]
    assert table["schnass_margin"].tolist() == pytest.approx([-0.6, -0.6])
    assert [row["dictionary"] for row in mrc.load_results("out")] == names


def test_the_commands(run):
    Path("grids").mkdir()
    np.save("grids/beside.npy", PLANE)
    Path("grids/a.toml").write_text(
        'task = "guarantees"\ndictionary = "beside.npy"\n[grid]\nsparsity = { from = 1, to = 3 }'
    )
    status, output, _ = run("sweep grids/a.toml --out out --dry-run")
    assert (status, output.splitlines()[1]) == (0, "beside.npy sparsity=2: to run")
    assert not Path("out").exists()
    assert run("sweep grids/a.toml --out out --shard 1/2")[0] == 0
    assert json.loads(run("sweep grids/a.toml --out out --json")[1])["reused"] == 2
    table = Path("out/results.csv").read_bytes()
    Path("out/results.csv").unlink()
    assert run("table out")[0] == 0
    assert Path("out/results.csv").read_bytes() == table
    Path("grids/a.toml").write_text('task = "guarantees"\ndictionary = "beside.npy"\nsparsity = 4')
    assert run("sweep grids/a.toml --out out")[0] == 1
    assert run("table grids")[0] == run("sweep plane.npy --out out")[0] == 2


def open_released_store():
    """Three estimates that the first release stored: of stream 1, of an identity that the old tie
    rule failed on every sample, and of a dictionary on which none failed."""
    Path("out/store").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("store_format_1.jsonl"), "out/store/old.jsonl")
    np.save("identity.npy", np.eye(4))


def test_a_released_store_opens_whole_and_marks_what_is_outdated(caplog):
    open_released_store()
    before = mrc.load_results("out")
    assert [row["outdated"] for row in before] == ["old tie rule", "random stream 1", None]
    assert "outdated results" in mrc.plot(before[:1]).axes[0].get_title()

    tied = {"task": "estimate", "dictionary": "identity.npy", "coefficients": "geometric:4,0.01"}
    (row,) = mrc.sweep(tied, "out", samples=1000).rows
    assert (before[0]["failure_rate_mean"], row["failure_rate_mean"]) == (1, 0)
    assert caplog.text.count("from an earlier release (old tie rule, random stream 1)") == 1
    assert mrc.sweep(SMALL, "out", samples=1000).computed == 1
    assert [row["outdated"] for row in read_table("out")].count("") == 3
    assert [row for row in mrc.load_results("out") if row["outdated"]] == before[:2]
    (axes,) = mrc.plot("out", where={"dictionary": "identity.npy"}).axes
    assert axes.containers[0][0].get_ydata().tolist() == [0]

    Path("out/store/new.jsonl").write_text('{"format": 99}\n')
    with pytest.raises(mrc.InputError, match="upgrade"):
        mrc.sweep(SMALL, "out")


def test_a_released_estimate_that_was_right_is_continued(drawn):
    open_released_store()
    spec = {"task": "estimate", "dictionary": "gaussian:64x128", "sparsity": 2}
    assert mrc.sweep(spec, "out", samples=1000).reused == 1
    (row,) = mrc.sweep(spec, "out", samples=3000).rows
    assert drawn == [2000]
    problem = mrc.dictionaries.gaussian(64, 128), mrc.coefficients.flat(2)
    assert_row_is(row, mrc.estimate(*problem, samples=3000))


def test_groups_are_part_of_a_point(run):
    np.save("signals.npy", np.random.default_rng(0).standard_normal((100, 2)))
    np.savetxt("texts.txt", np.arange(100) // 25, "%d")
    keys = {"task": "sample_criterion", "dictionary": "plane.npy", "signals": "signals.npy"}
    grid = {"groups": [None, "texts.txt", np.arange(100) % 4]}
    rows = mrc.sweep(keys, "out", sparsity=1, grid=grid).rows
    expected = mrc.sample_criterion(
        PLANE, np.load("signals.npy"), sparsity=1, groups=np.arange(100) // 25
    )
    assert len({row["criterion_high"] for row in rows}) == 3
    assert rows[1]["criterion_high"] == expected.high
    output = run("estimate plane.npy --signals signals.npy --groups texts.txt -S 1 --json")[1]
    assert json.loads(output)["high"] == expected.high


def test_far_too_many_coefficients_are_impossible_without_being_built():
    (reason,) = mrc.sweep(SMALL, sparsity=10**12, dry_run=True).impossible.values()
    assert "at most p = 64" in reason


def write_log(name, records):
    Path("out/store").mkdir(parents=True, exist_ok=True)
    Path("out/store", name).write_text("".join(json.dumps(record) + "\n" for record in records))


def read_last_record():
    (log,) = Path("out/store").glob("*.jsonl")
    return json.loads(log.read_text().splitlines()[-1])


@pytest.fixture
def rare_failure_spec(monkeypatch):
    """A point that reaches relative_error=0.02 within the default budget, but abandons 1e-6."""
    monkeypatch.setattr(
        sampling.Sampling,
        "patience",
        lambda self, summary, relative_error: 0 if relative_error < 1e-3 else np.inf,
    )
    monkeypatch.setattr(sampling.Plain, "better", lambda *arguments: None)
    return SMALL | {"sparsity": 3}


def test_looser_relative_error_runs_after_tighter_one_is_abandoned(rare_failure_spec):
    (row,) = mrc.sweep(rare_failure_spec, "out", relative_error=1e-6).rows
    assert (row["stopped_by"], row["relative_error"] > 0.01) == ("max_samples", True)
    for relative_error in (1e-6, 1e-7):
        assert mrc.sweep(rare_failure_spec, "out", relative_error=relative_error).reused == 1
    (row,) = mrc.sweep(rare_failure_spec, "out", relative_error=0.01).rows
    assert (row["stopped_by"], row["relative_error"] <= 0.01) == ("relative_error", True)


def test_abandoned_record_with_released_effort_runs_again(rare_failure_spec):
    mrc.sweep(rare_failure_spec, "out", relative_error=1e-6)
    record = read_last_record()
    record["effort"] = {"precision": 100, "relative_precision": 20, "samples": 4096, "default": 1}
    shutil.rmtree("out")
    write_log("released.jsonl", [record])
    (row,) = mrc.sweep(rare_failure_spec, "out", relative_error=0.01).rows
    assert row["relative_error"] <= 0.01


@pytest.mark.parametrize("errors", [[1e-6, 0.01], [0.01, 1e-6]])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_grid_reaches_looser_relative_error_beside_abandoned_one(
    rare_failure_spec, errors, is_resumed
):
    if is_resumed:
        mrc.sweep(rare_failure_spec, "out", relative_error=1e-6)
    (row,) = mrc.sweep(rare_failure_spec, "out", grid={"relative_error": errors}).rows
    assert (row["relative_error"] <= 0.01, row["target_relative_error"]) == (True, 1e-6)
    assert mrc.sweep(rare_failure_spec, "out", grid={"relative_error": errors}).reused == 1


@pytest.mark.parametrize(
    ("spec", "expected_name", "expected_ratio"),
    [
        ("geometric:ratio = 0.8", "geometric:ratio=0.8", 0.8),
        ("geometric: 4, ratio= 0.5", "geometric:4,ratio=0.5", 0.5),
        ("geometric:4 + 2 * flat:4", "geometric:4+2*flat:4", None),
    ],
)
def test_coefficients_with_spaces_run_and_are_tabulated(spec, expected_name, expected_ratio):
    (row,) = mrc.sweep(SMALL, "out", coefficients=spec, samples=100).rows
    assert (row["status"], row["coefficients"]) == ("done", expected_name)
    assert row.get("ratio") == expected_ratio


@pytest.mark.parametrize(
    ("spec", "released_key"),
    [
        ("geometric:ratio = 0.8", "4bb8cdec9c6d01807cb48b60fc351454"),
        ("flat: 4", "ed81afb0c8f2b616f7e6f351b9535fc7"),
    ],
)
def test_released_record_with_stray_commas_opens_and_keeps_its_key(spec, released_key):
    point = {"task": "estimate", "dictionary": "gaussian:32x64", "m": 32, "p": 64, "noise": 0.0}
    point["coefficients"] = spec.replace(" ", ",")
    outcome = {"status": "failed", "time": "2000-01-01T00:00:00", "stream_version": 3}
    write_log("old.jsonl", [{"format": 1, "key": released_key, "point": point, "outcome": outcome}])
    assert [row["coefficients"] for row in mrc.load_results("out")] == [spec.replace(" ", "")]
    mrc.sweep(SMALL, "out", coefficients=spec, samples=100)
    assert [row["status"] for row in read_table("out")] == ["done"]


def test_no_field_value_stops_a_store_from_opening(run):
    line = Path(__file__).with_name("store_format_1.jsonl").read_text().splitlines()[2]
    intact = json.loads(line)
    paths = [(name,) for name in (*intact, "tilted")]
    paths += [(part, name) for part in ("point", "outcome", "effort") for name in intact[part]]
    paths += [("outcome", "task"), ("outcome", "coefficients")]
    records = []
    for *parents, name in paths:
        for value in (None, -1, "geometric:x,=", [[]], {"rung": "x"}):
            record = json.loads(line) | {"key": f"record {len(records)}"}
            (record[parents[0]] if parents else record)[name] = value
            records += [record, record]
    write_log("odd.jsonl", [*records, [], "text", intact])
    Path("out/store/nested.jsonl").write_text("[" * 100_000 + "\n")
    assert run("table out")[0] == 0
    assert len(mrc.load_results("out")) > len(paths)
    result = mrc.sweep(SMALL, "out", dictionary="gaussian:64x128", sparsity=2, samples=1000)
    assert (result.points, len(result.rows)) == (1, 1)


SIGNALS_SPEC = {"task": "sample_criterion", "dictionary": "plane.npy", "grid": {"sparsity": [1, 2]}}


def test_signals_file_is_hashed_once_and_scanned_once(monkeypatch):
    np.save("signals.npy", np.random.default_rng(0).standard_normal((100, 2)))
    file_digest = mock.Mock(wraps=hashlib.file_digest)
    scan_signals = mock.Mock(wraps=signal_source._scan_signals)
    monkeypatch.setattr(hashlib, "file_digest", file_digest)
    monkeypatch.setattr(signal_source, "_scan_signals", scan_signals)
    assert mrc.sweep(SIGNALS_SPEC, "out", signals="signals.npy").computed == 2
    hashed_names = [Path(call.args[0].name).name for call in file_digest.call_args_list]
    assert (hashed_names.count("signals.npy"), scan_signals.call_count) == (1, 1)


@pytest.mark.parametrize("is_array", [False, True])
@pytest.mark.parametrize(("factor", "expected_status"), [(1, "done"), (2, "failed")])
def test_signals_file_rewritten_during_a_job_fails_only_if_contents_differ(
    monkeypatch, is_array, factor, expected_status
):
    signals = np.random.default_rng(0).standard_normal((100, 2))
    np.save("signals.npy", signals)
    os.utime("signals.npy", (0, 0))  # The rewrite then changes the time, however coarse the clock.

    def rewrite_and_advance(job, *arguments):
        if job.options.sparsity == 2:
            np.save("signals.npy", factor * signals)
        return work.advance(job, *arguments)

    monkeypatch.setattr("mrc_jax.sweeps.runners.advance", rewrite_and_advance)
    source = mrc.load_signals("signals.npy") if is_array else "signals.npy"
    rows = mrc.sweep(SIGNALS_SPEC, "out", signals=source, device="cpu:0").rows
    assert [row["status"] for row in rows] == ["done", expected_status]
    assert ("has changed since" in rows[1].get("error", "")) == (factor != 1)


def test_progress_of_checks_is_the_fraction_of_points(monkeypatch):
    def fail_job(*arguments):
        raise RuntimeError("the check itself is irrelevant")

    monkeypatch.setattr("mrc_jax.sweeps.runners.advance", fail_job)
    grid, updates = {"dictionary": ["gaussian:4x8", "gaussian:256x512"]}, []
    keys = {"task": "check", "sparsity": 1, "device": "cpu:0"}
    mrc.sweep(keys, "out", grid=grid, callback=updates.append)
    assert {x.fraction for x in updates if x.stage == "1 of 2 points"} == {0.5}
