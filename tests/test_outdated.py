"""Records that a fixed fault may have spoiled are marked, and the others stay current."""

import json
import shutil
from pathlib import Path

import pytest

import mrc_jax as mrc
from mrc_jax.sweeps.outdated import METHOD_VERSION, get_outdated_reason

RELEASED_STORE = Path(__file__).with_name("store_format_1_stream_3.jsonl")
PLAIN_ESTIMATE = {
    "task": "estimate",
    "dictionary": "gaussian:64x128",
    "m": 64,
    "p": 128,
    "coefficients": "flat",
    "sparsity": 4,
    "noise": 0.0,
    "samples": 1000,
    "objective_mean": 2.0,
    "failure_rate_mean": 0.2,
    "mu": 0.5,
    "schnass_margin": -1.5,
    "stream_version": 3,
    "method_version": 2,
}
CHECK = {"task": "check", "evidence": "ascents"}
CODES = {"coefficients": "codes.npy", "coefficients_digest": "sha256:1"}


def make_record(**changes):
    return {"point": {}, "outcome": PLAIN_ESTIMATE | changes}


def name_file(name):
    return {"dictionary": name, "dictionary_digest": "sha256:1"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"stream_version": 2, "noise": 0.1}, None),
        ({"stream_version": 2, "m": 256}, None),
        ({"stream_version": 2, "noise": 0.1, "m": 256}, "random stream 2"),
        ({"stream_version": 2, "noise": 0.1, "m": 256, "task": "check"}, None),
        ({"method": "tilted"}, "random stream 3"),
        ({"method": "tilted", "p": 512}, "pairs without a bound"),
        ({"task": "critical_sparsity", "level": 1e-9, "p": 512}, "pairs without a bound"),
        ({"task": "critical_sparsity", "level": 0.5}, None),
        ({"task": "critical_sparsity", "criterion": "local_maximum"}, "old verdict rule"),
        ({"task": "atoms", "samples": 100_001}, "random stream 3"),
        ({"task": "atoms", "samples": 100_000}, None),
        (CHECK | {"verdict": "local_maximum"}, "old verdict rule"),
        (CHECK | {"verdict": "local_maximum", "evidence": "proof"}, None),
        (CHECK | {"verdict": "not_local_maximum", "distance_low": 0.1}, None),
        (CHECK | {"verdict": "not_local_maximum", "failure_rate_mean": 0}, "old verdict rule"),
        (CHECK | {"verdict": "inconclusive", "distance_low": 0.0013}, "old verdict rule"),
        (CHECK | {"verdict": "inconclusive", "distance_high": 0.0027}, "old verdict rule"),
        (CHECK | {"verdict": "inconclusive", "distance_low": 0}, None),
        ({"mu": 0.999992}, "rounding counted as failure"),
        ({"mu": 0.999992, "failure_rate_mean": 0}, None),
        (name_file("twins.npy") | {"mu": None}, "rounding counted as failure"),
        (CODES, "rare codes not allowed for"),
        (CODES | {"sparsity": 128}, "sparsity taken from a dense code"),
        ({"coefficients": "flat:3+flat:5"}, "rare codes not allowed for"),
        (name_file("atoms.CSV (rows)"), "old file reader"),
        (name_file("atoms.npz") | {"m": 2}, "old file reader"),
        (name_file("atoms.npz"), None),
    ],
)
def test_record_is_outdated_only_if_a_fault_may_have_touched_it(changes, expected):
    assert get_outdated_reason(make_record(**changes)) == expected
    current_versions = {"stream_version": mrc.STREAM_VERSION, "method_version": METHOD_VERSION}
    assert get_outdated_reason(make_record(**changes | current_versions)) is None


def test_store_of_version_0_2_0_opens_whole_and_reuses_current_rows(tmp_path):
    (tmp_path / "store").mkdir()
    shutil.copy(RELEASED_STORE, tmp_path / "store")
    stored = [json.loads(line) for line in RELEASED_STORE.read_text().splitlines()]
    rows = mrc.load_results(tmp_path)
    assert {(row["task"], row["outdated"]) for row in rows} == {
        ("estimate", None),
        ("failure_rate", "pairs without a bound"),
        ("check", "old verdict rule"),
    }
    assert {row["time"] for row in rows} == {record["outcome"]["time"] for record in stored}
    spec = {"task": "estimate", "dictionary": "gaussian:32x64", "sparsity": 4, "samples": 1000}
    assert mrc.sweep(spec, tmp_path).reused == 1


def test_outdated_records_of_two_releases_each_keep_their_row(tmp_path):
    (tmp_path / "store").mkdir()
    record = json.loads(RELEASED_STORE.read_text().splitlines()[-1])
    older = record | {"outcome": record["outcome"] | {"stream_version": 2, "method_version": 1}}
    (tmp_path / "store/log.jsonl").write_text(f"{json.dumps(older)}\n{json.dumps(record)}\n")
    assert [row["outdated"] for row in mrc.load_results(tmp_path)] == ["old verdict rule"] * 2
