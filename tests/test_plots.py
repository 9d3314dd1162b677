"""Which figure a sweep gets, and the numbers in it."""

import itertools

import numpy as np
import pytest
from reference import PLANE
from scipy import stats

import mrc_jax as mrc
from mrc_jax.model.recipes import split_decay
from mrc_jax.plots.averages import average
from mrc_jax.plots.layout import lay_out


def rows(dictionaries=("gaussian:8x16",), **axes):
    """Rows whose failure rate is S / 10, and in which Schnass's condition ends at S = 1.5."""
    made = []
    for name, *values in itertools.product(dictionaries, *axes.values()):
        m, p = map(int, name.partition(":")[2].split("x"))
        row = {"task": "estimate", "dictionary": name, "m": m, "p": p, "dictionary_digest": None}
        row |= {"dictionary_seed": 0, "coefficients": "flat", "sparsity": 1, "noise": 0.0}
        row |= {"seed": 0, "first_sample": 0, "samples": 9, **dict(zip(axes, values, strict=True))}
        rate = row["sparsity"] / 10
        made.append({**row, **interval(rate, rate - 0.01, rate + 0.02)})
        made[-1] |= {"schnass_margin": 1.5 - row["sparsity"], "theorem_margin": -1.0}
    return made


def interval(mean, low, high):
    return {"failure_rate_mean": mean, "failure_rate_low": low, "failure_rate_high": high}


WIDER = [f"gaussian:8x{p}" for p in (16, 24, 32)]
LARGER = [f"gaussian:{m}x{2 * m}" for m in (8, 16, 32)]
S = [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("table", "x", "axes", "apart"),
    [
        (rows(sparsity=S, dictionary_seed=[0, 1], seed=[0, 1]), None, ("sparsity",), []),
        (rows(WIDER, sparsity=S), None, ("p/m", "sparsity/m"), []),
        (rows(WIDER, sparsity=S), "S", ("sparsity",), ["p"]),
        (
            rows([f"gaussian:{m}x{p}" for m in (5, 7, 9) for p in (11, 12, 13)]),
            None,
            ("m", "p"),
            [],
        ),
        (rows(LARGER), None, ("m",), []),
        (rows(LARGER, sparsity=S), "S/m", ("sparsity/m",), ["m"]),
        (rows(sparsity=S, noise=[0, 0.1]), None, ("sparsity",), ["noise"]),
        (rows(WIDER, sparsity=S, noise=[0, 0.1, 0.2]), None, ("noise", "sparsity"), ["p"]),
        (rows(["gaussian:8x16", "dirac-dct:9x12"], sparsity=S), None, ("sparsity",), ["family"]),
        (rows(coefficients=["flat", "geometric"]), None, ("coefficients",), []),
    ],
)
def test_the_choice_of_axes_never_averages_different_problems(table, x, axes, apart):
    layout = lay_out(table, x, None, None, {}, None)
    assert layout.axes == axes
    assert [name for name, _ in next(iter(layout.parts))] == apart


def test_intervals_are_taken_across_dictionaries():
    means = [0.2, 0.3, 0.7]
    table = [
        {
            "task": "estimate",
            "dictionary_seed": i,
            "samples": 9,
            **interval(x, x - 0.001, x + 0.001),
        }
        for i, x in enumerate(means)
    ]
    found = average(table + table[:1] * 5, "failure_rate")  # Repeats of one count once.
    assert found[:3] == pytest.approx((0.4, *stats.ttest_1samp(means, 0).confidence_interval()))
    unseen = [{**row, **interval(0, 0, 0.01)} for row in table]
    assert average(unseen, "failure_rate").high > 0.01 / 3


def test_overlapping_stretches_of_one_stream_count_once():
    overlapping, apart = (average(rows(first_sample=x), "failure_rate") for x in ([0, 8], [0, 9]))
    assert (overlapping.high, apart.high) == pytest.approx((0.12, 0.1 + 0.02 / 2**0.5))


@pytest.mark.parametrize("sparsities", [[0, 1, 2], [0]])
def test_zeros_on_a_logarithmic_colour_scale(sparsities):
    table = rows(WIDER, sparsity=sparsities, noise=[0, 1])
    figure = mrc.plot(table, x="p", y="noise", log="value")
    figure.draw_without_rendering()
    assert not any(np.ma.is_masked(m.norm(m.get_array())) for m in figure.axes[0].collections)


def test_curves_show_the_rows():
    (axes,) = mrc.plot(rows(sparsity=S, noise=[0, 0.5]), where={"noise": "0.5"}).axes
    line, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(line.get_xydata(), [[s, s / 10] for s in S])
    np.testing.assert_allclose(bars.get_segments()[1], [[2, 0.19], [2, 0.22]])


def test_a_phase_diagram_shows_the_boundaries(tmp_path):
    figure = mrc.plot(rows(WIDER, sparsity=range(1, 9)), tmp_path / "phase.PDF")
    lines = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(lines["Schnass's condition"], [[r, 1.5 / 8] for r in (2, 3, 4)])
    np.testing.assert_allclose(lines["half of the samples fail"][:, 1], 5 / 8)
    assert "holds nowhere" in figure.legends[0].get_texts()[-1].get_text()
    assert (tmp_path / "phase.PDF").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"x": "sparsty"}, "did you mean sparsity"),
        ({"value": "failure"}, "did you mean failure_rate"),
        ({"where": {"noise": 3}}, "it has 0.0"),
        ({"x": "S/noise"}, "undefined"),
        ({"out": "figure.doc"}, "must end in"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(mrc.InputError, match=named):
        mrc.plot(rows(sparsity=S), **options)


@pytest.mark.slow
def test_the_commands_write_figures(run, tmp_path):
    mrc.sweep(task="guarantees", dictionary="plane.npy", grid={"sparsity": [1, 2]}, out="out")
    assert run("plot out --x S/m --value mu --where noise=0")[0] == 0
    assert (tmp_path / "out/results.png").read_bytes().startswith(b"\x89PNG")
    assert run("check plane.npy -c 4,3 -S 1 --plot ascents.svg")[0] == 0
    assert "not a local maximum" in (tmp_path / "ascents.svg").read_text()


def test_a_checks_figure_has_every_ascent():
    check = mrc.check_local_maximum(np.eye(2), [0.8, 0.6], sparsity=1)
    steps, basin = mrc.plot(check).axes
    assert [line.get_ydata()[0] for line in steps.lines[:-1]] == [
        ascent.radius for ascent in check.trajectories
    ]
    assert "within 0.1 " in basin.get_title()


def test_the_mosaic_has_an_atom_in_each_tile():
    image = mrc.plot(np.eye(6)[:, [0, 5]], patch=(2, 3)).axes[0].images[0].get_array()[..., 0]
    np.testing.assert_array_equal(2 * image - 1, [[1, 0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0, 1]])


def test_a_mean_that_few_dictionaries_saw_has_no_upper_end():
    table = rows(sparsity=[1, 2], dictionary_seed=range(20))
    for row in table[:20]:
        rate = 1e-3 * (row["dictionary_seed"] == 0)
        row |= interval(rate, 0.9 * rate, 1.1 * rate + 1e-5)
    assert average(table[:20], "failure_rate").high == np.inf
    assert average(table[20:], "failure_rate").high < 0.21
    for log in ("none", "value"):
        (axes,) = mrc.plot(table, log=log).axes
        (arrow,) = (line for line in axes.lines if line.get_marker() == "^")
        assert arrow.get_xydata()[1].tolist() == [1, axes.get_ylim()[1]]
        assert "no upper end" in " ".join(axes.get_title().split())


@pytest.mark.slow
def test_an_unresolved_check_has_no_distance_in_a_table_or_a_figure(tmp_path):
    keys = {"task": "check", "dictionary": np.eye(2), "coefficients": [4, 3], "sparsity": 1}
    grid = {"tolerance": [1e-3, 0.1], "noise": [0, 0.5]}
    done = mrc.sweep(keys, tmp_path, grid=grid, radii=[], max_samples=60_000)
    unknown = [row for row in done.rows if row["verdict"] == "inconclusive"]
    assert 0 < len(unknown) < 4
    assert all(row["distance"] is None for row in unknown)
    (axes,) = mrc.plot(done, x="noise", where={"tolerance": 1e-3}).axes
    assert np.isnan(axes.containers[0][0].get_ydata().astype(float)).tolist() == [False, True]
    assert axes.collections[-1].get_offsets().tolist() == [[0.5, axes.get_ylim()[1]]]
    for shown in (done, unknown):
        mrc.plot(shown, x="noise", y="tolerance").draw_without_rendering()


def test_a_figure_carries_the_interval_of_a_distance(tmp_path):
    keys = {
        "task": "check",
        "dictionary": PLANE,
        "coefficients": [4, 3],
        "sparsity": 1,
        "radii": [],
    }
    (row,) = mrc.sweep(keys, tmp_path).rows
    ends = [(0.2, 0.1, 0.4), (0.3, 0.25, None), (None, 0.0, 1e-3)]
    names = "distance", "distance_low", "distance_high"
    rows = [{**row, "noise": i, **dict(zip(names, x, strict=True))} for i, x in enumerate(ends)]
    rows[2]["verdict"] = "local_maximum"
    (axes,) = mrc.plot(rows, x="noise", log="y").axes
    np.testing.assert_allclose(axes.containers[0][2][0].get_segments()[0][:, 1], [0.1, 0.4])
    title = " ".join(axes.get_title().split())
    assert "upper limits" in title
    assert "the ascents had not ended" in title


def checks(**axes):
    """Rows in which D is a maximum while S is under m / 4, and undecided at it."""
    verdicts = {-1: "local_maximum", 0: "inconclusive", 1: "not_local_maximum"}
    return [
        row | {"task": "check", "verdict": verdicts[np.sign(4 * row["sparsity"] - row["m"])]}
        for row in rows(LARGER, **axes)
    ]


def test_a_phase_diagram_of_the_verdict():
    figure = mrc.plot(checks(sparsity=[1, 2, 3, 6]), x="m", y="S", value="verdict")
    (axes,), (legend,) = figure.axes, figure.legends
    strips = [mesh.get_array().filled(-1).ravel().tolist() for mesh in axes.collections[:3]]
    assert strips == [[1, -1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]]
    keys = {text.get_text() for text in legend.get_texts()}
    assert {"local maximum", "not a local maximum", "an inconclusive check"} <= keys


def curves(figure):
    return {
        bar.get_label(): bar.lines[0].get_xydata().tolist() for bar in figure.axes[0].containers
    }


def test_any_column_is_an_axis_and_arrays_of_one_name_are_a_curve():
    table = [
        row | {"dictionary": "mine", "dictionary_digest": f"sha256:{row['m']}", "mu": 1 / row["m"]}
        for row in rows(LARGER, sparsity=[1, 2])
    ]
    assert curves(mrc.plot(table, x="mu")) == {
        f"$S$ = {size}": [[1 / m, size / 10] for m in (32, 16, 8)] for size in (1, 2)
    }


def test_a_decay_is_a_number():
    names = [f"geometric:128,ratio={ratio}" for ratio in (0.3, 0.5, 0.8)]
    table = [row | split_decay(row["coefficients"])[1] for row in rows(coefficients=names)]
    assert list(curves(mrc.plot(table)).values()) == [[[0.3, 0.1], [0.5, 0.1], [0.8, 0.1]]]
    assert list(curves(mrc.plot(table, x="S", where={"coefficients": names[0]})).values()) == [
        [[1, 0.1]]
    ]


def test_a_frame_with_the_user_s_own_columns_is_drawn_in_their_axes():
    import pandas as pd
    from matplotlib.figure import Figure

    frame = pd.DataFrame(rows(sparsity=[1, 2]))
    frame = pd.concat(
        [frame.assign(decoder="ours", rank=1), frame.assign(decoder="theirs", rank=2)]
    )
    frame = frame.assign(load=frame.sparsity / 4, cost=frame.sparsity * frame["rank"])
    ax = Figure().subplots(1, 2)[0]
    assert mrc.plot(frame, x="load", value="cost", ax=ax) is ax.figure
    expected = [[[0.25, 1], [0.5, 2]], [[0.25, 2], [0.5, 4]]]
    assert curves(ax.figure) == dict(zip(["decoder ours", "decoder theirs"], expected, strict=True))
    assert (bool(ax.get_legend()), ax.figure.legends) == (True, [])
    with pytest.raises(mrc.InputError, match="tells them apart with by"):
        mrc.plot(frame.drop(columns="decoder"), x="load", value="cost")
    for table in frame.drop(columns="decoder"), frame[["load", "cost", "rank"]]:
        assert list(curves(mrc.plot(table, x="load", y="cost", by="rank")).values()) == expected


@pytest.mark.parametrize("width", [2.5, 6])
@pytest.mark.parametrize("log", ["x", "none"])
def test_ticks_never_overlap(width, log):
    from matplotlib.figure import Figure

    table = rows(
        ["gaussian:1000x2000", "gaussian:1100x2200", "gaussian:4096x8192"], sparsity=[2, 3, 9]
    )
    ax = Figure((width, 3), layout="constrained").add_subplot()
    mrc.plot(table, x="S/m", log=log, ax=ax).draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) >= 2
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_the_user_s_rows_are_never_averaged_unasked():
    import pandas as pd

    frame = pd.DataFrame({"n": [1, 2] * 2, "method": list("aabb"), "error": [1, 2, 11, 12]})
    assert len(curves(mrc.plot(frame, x="n", value="error"))) == 2
    with pytest.raises(mrc.InputError, match="tells them apart"):
        mrc.plot(
            frame.assign(method=[0, 0, 1, 1]).rename(columns={"method": "kind"}), x="n", y="error"
        )


def test_truths_of_two_sizes_are_two_curves():
    table = rows(["gaussian:8x8", "gaussian:8x16"], signal_count=[10, 20])
    table = [
        row | {"task": "learn", "atoms": 16, "p": 16, "mean_distance": row["p"]} for row in table
    ]
    assert len(curves(mrc.plot(table, value="mean_distance"))) == 2


def test_dictionaries_that_agree_in_their_verdict_still_have_an_interval():
    found = average(checks(sparsity=[1], dictionary_seed=range(3))[:3], "verdict")
    assert found == pytest.approx((1, 0.025 ** (1 / 3), 1, 3))


@pytest.mark.parametrize(
    ("columns", "expected_labels"),
    [
        ({"dictionary": ["sae:layer1", "sae:layer2"]}, ["sae:layer1", "sae:layer2"]),
        ({"dictionary": ["gaussian:a", "gaussian:b"]}, ["gaussian:a", "gaussian:b"]),
        ({"dictionary": ["alltop:5", "alltop:7"]}, ["alltop:5", "alltop:7"]),
        ({"dictionary": ["a", "b"], "family": "sae"}, ["a", "b"]),
        ({"at": ["sae:1", "sae:2"]}, ["at sae:1", "at sae:2"]),
        ({"device": ["cpu", "gpu"]}, ["device cpu", "device gpu"]),
        ({"method": ["plain", "tilted"]}, ["method plain", "method tilted"]),
        (
            {"dictionary": "array", "dictionary_digest": ["sha256:aaaaaa0", "sha256:bbbbbb0"]},
            ["digest aaaaaa", "digest bbbbbb"],
        ),
    ],
)
def test_rows_with_different_names_and_seeds_are_not_averaged(columns, expected_labels):
    import pandas as pd

    frame = pd.DataFrame({"seed": [0, 1], "loss": [1, 11], **columns})
    frame = frame.merge(pd.DataFrame({"width": [1, 2]}), how="cross")
    expected_points = [[[1, 1], [2, 1]], [[1, 11], [2, 11]]]
    actual = curves(mrc.plot(frame, x="width", value="loss"))
    assert actual == dict(zip(expected_labels, expected_points, strict=True))


@pytest.mark.parametrize("has_user_axes", [False, True])
def test_legend_includes_name_with_leading_underscore(has_user_axes):
    from matplotlib.figure import Figure

    names = ["_baseline.npy", "other.npy"]
    table = [row | {"dictionary": name} for name in names for row in rows(sparsity=[1, 2])]
    axes = Figure().add_subplot() if has_user_axes else None
    figure = mrc.plot(table, ax=axes)
    legend = axes.get_legend() if has_user_axes else figure.legends[0]
    assert [entry.get_text() for entry in legend.get_texts()] == names
