"""Text tables as people save them give the clean matrix, or an error that names the cause."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from reference import PLANE, random_dictionary

import mrc_jax as mrc
from mrc_jax.base.validation import group_labels
from mrc_jax.files.reading import read_input, read_signals
from mrc_jax.files.text import read_table

ATOMS = random_dictionary(4, 6)
FRAME = pd.DataFrame(ATOMS)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


WRITERS = {
    "numpy.txt": lambda f: np.savetxt(f, ATOMS, header="4 6"),
    "pandas.csv": FRAME.to_csv,
    "header.csv": lambda f: FRAME.to_csv(f, index=False),
    "index.csv": lambda f: FRAME.to_csv(f, header=False),
    "unlabelled.csv": lambda f: FRAME.to_csv(f, index_label=False),
    "named.csv": lambda f: FRAME.to_csv(f, index_label="pixel"),
    "shuffled.csv": lambda f: FRAME.set_axis([7, 3, 9, 1]).to_csv(f),
    "labels.tsv": lambda f: FRAME.set_axis(list("abcd")).add_prefix("atom ").to_csv(f, sep="\t"),
    "spaces.txt": lambda f: FRAME.to_csv(f, sep=" "),
    "twice.csv": lambda f: FRAME.reset_index().to_csv(f),
    "levels.csv": lambda f: FRAME.set_index([[5, 5, 6, 6], [1, 2, 1, 2]]).add_prefix("a").to_csv(f),
    "dates.csv": lambda f: FRAME.set_axis(pd.date_range("2024", periods=4, freq="h")).to_csv(f),
    "r.txt": lambda f: (
        FRAME.rename(lambda i: i + 1).add_prefix("V").to_csv(f, sep=" ", index_label=False)
    ),
    "hashed.csv": lambda f: np.savetxt(f, ATOMS, delimiter=",", header="0,1,2,3,4,5", comments="#"),
    "german.csv": lambda f: FRAME.to_csv(f, sep=";", decimal=",", encoding="utf-8-sig"),
    "quoted.csv": lambda f: FRAME.to_csv(f, decimal=",", lineterminator="\r\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_writer_gives_the_same_matrix_and_a_note(name, caplog):
    WRITERS[name](name)
    path = Path(name).rename(name.upper())
    np.testing.assert_allclose(mrc.load_dictionary(path), ATOMS, atol=1e-15)
    np.testing.assert_allclose(mrc.load_signals(path, layout="columns"), ATOMS.T, atol=1e-15)
    assert [note.startswith(f"{path}: left out") for note in caplog.messages] == [True, True]


def test_everything_that_is_left_out_is_named():
    Path("a.csv").write_text("Atoms\n# K-SVD\n,a,b,c\nx,1,0,0.6\n,,,\n\ny,0,1,0.8 # last\n")
    assert read_signals("a.csv", None, "rows")[1] == [
        "a.csv: left out line 1, a title or header ('Atoms'); line 3, a title or header (',a,b,c');"
        " column 1, of row labels ('x', ...); 2 comments; 1 empty row"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "1,0,0.6\n0,1,0.8",
        "1, 0, 0.6,\n\n0, 1, 0.8,\n,,,\n",
        "My atoms of 2024\n\na,b,mass (kg)\n1,0,0.6\n0,1,0.8\n",
        "Trained for 500 steps\n  1   0  0.6\n  0   1  0.8\n",
        "sep=;\n1;0;0,6\n0;1;0,8\n",
        "1 0 0.6 # first\n0 1 0.8\n",
        '"V1" "V2" "V3"\n"1" 5 0 3\n"2" 0 5 4\n',
        ",,b,c\n0,1.0,0.0,0.6\n1,0.0,1.0,0.8\n",
        "a,1,0,3\nb,0,1,4\n",
        "1 0 0,6\n0 1 0,8\n",
        "0,1,2\n1.0,0.0,0.6\n0.0,1.0,0.8\n",
        "# name: D\n# type: matrix\n# rows: 2\n# columns: 3\n 1 0 0.6\n 0 1 0.8\n\n# End\n",
        "id,a,b,c\n17,1,0,0.6\nx4,0,1,0.8\n",
        '"","V1","V2","V3"\n"1",1,0,0.6\n"2",0,1,0.8\n',
        ",a,b,c\n,1,0,0.6\n,0,1,0.8\n",
        "Seed 5\n,a,b,c\nx,1,0,0.6\ny,0,1,0.8\n",
        '"1", "0", "0.6"\n"0", "1", "0.8"\n',
        "My atoms\n1 0 0.6\n0 1 0.8\n",
        "# My atoms, 2024\n1,0,0.6\n0,1,0.8\n",
        "Run 3 of 5 at 10 dB\n1 0 0.6\n0 1 0.8\n",
        ",,My atoms\n1,0,0.6\n0,1,0.8\n",
        ",1,2,3\n1,1,0,0.6\n2,0,1,0.8\n",
        "e1,e2,e3\n1,\t0,\t0.6\n0,\t1,\t0.8\n",
        "pixel 1\t1\t0\t0.6\npixel 2\t0\t1\t0.8\n",
        "day;a;b;c\n01.02.2024;1;0;0,6\n02.02.2024;0;1;0,8\n",
        '"1","0","0.6",""\n"","","",""\n"0","1","0.8",""\n',
    ],
)
def test_tables_as_people_type_them(text):
    Path("a.csv").write_text(text)
    np.testing.assert_allclose(mrc.load_dictionary("a.csv"), PLANE)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"1,0,0.6\n0,1\n", "line 2 has 2 cells"),
        (b"1,0\n0,1,0.8\n0,1,1\n", "line 1 has 2 cells"),
        (b"1,x,0.6\n0,1,0.8\n1,1,1\n", "line 1: 'x'"),
        (b"#N/A,0,0.6\n0,1,0.8\n1,1,1\n", "line 1: '#N/A'"),
        (b"a,b,c\n1,0,\n0,1,\n", "header has 3"),
        (b"0,1,3\n0.5,0.1,0.2\n0.3,0.4,0.6\n", "header"),
        (b"sample,400,410\na,0.1,0.2\nb,0.3,0.4\n", "header"),
        (b"sample,a,b\n7,0.1,0.2\n2,0.3,0.4\n5,0.3,0.1\n", "index"),
        (b"NA,1,0.5\nNA,2,0.1\n", "'NA'"),
        (b"5%,1,0.5\n6%,2,0.1\n", "'5%'"),
        (b"NA,NA,0.2\n1,2,3\n4,5,7\n", "'NA'"),
        (b"1,0,0.6\n0,,0.8\n", "line 2: ''"),
        (b"1,0,0.6\n0,1,0.8\nTotal,1,1.4\n", "line 3"),
        (b"0,1,2\n1,0,3\n0,1,4\n", "header"),
        (b"0,1,0,3,1\n1,0,1,4,1\n2,1,1,1,1\n", "index"),
        (b"1,000\t2\t3\n4\t5,500\t6\n", "thousands"),
        (b"1+2j,0\n0,1j\n", "complex"),
        ("1,0\n0,1".encode("utf-16"), "UTF-8"),
        (b"0,-0.866025,0.866025\n1,-0.5,-0.5\n", "column 1 may be an index.* 0.0"),
        (b"My frame\n0 -0.866025 0.866025\n1 -0.5 -0.5\n", "column 1 may be an index"),
        (b"0,1\n-0.866025,-0.5\n0.866025,-0.5\n", "line 1 may be a header"),
        (b"2,0,1\n0.5,0.1,0.2\n0.3,0.4,0.6\n", "line 1 may be a header"),
        (b"a,b\n7,1,2\n3,4,5\n", "column 1 may be an index"),
        (b"3/5,1,0\n4/5,0,1\n", "line 1: '3/5'"),
        (b"3/5,4/5\n1,0\n0,1\n", "line 1: '3/5'"),
        (b"sqrt(2),1,0\n-pi,0,1\n", "line 1: 'sqrt"),
        (b"1,0,(0.6)\n0,1,0.8\n", r"line 1: '\(0.6\)' is not a number"),
        (b"$3,1,0\n$4,0,1\n", "line 1: '.3'"),
        (b"True,1,0\nFalse,0,1\n", "line 1: 'True'"),
        (b"a,b,c\n,1,0\n,0,1\n", "line 2: ''"),
        (b"a,b,c,d\n1,0,,\n0,1,,\n", "header has 4"),
        (b",5,3\n2,7,1\n4,4,4\n", "line 1 may be a header"),
        (b"#NV;0;0,6\n0;1;0,8\n", "line 1: '#NV'"),
        (b"1 000\t2 000\n3 000\t4 000\n", "thousands"),
        (b"1;0,5\n1.234;0,25\n", "line 2: '1.234'.*thousands"),
        (b'1,0,"0.6\n0,1,0.8\n', "line 1"),
        (b"1,0,0.6\n0,1,0.8\nPrinted 1 2 2024 5\n", "line"),
        (b"x,1,0,0.6\ny,0,1,0.8\nTotal,1,1,1.4\n", "last row, 'Total'"),
        (b"a,b,pixel\n1,0,x\n0,1,y\n", "line 2: 'x'"),
        (b"0,1,2\n.5,.1,.2\n" + b".3,.4,.6\n" * 5000 + b"0,1,2\n", "line 5003 repeats the header"),
        (b"\n\n", "no line of numbers"),
        (b"", "empty"),
    ],
)
def test_a_table_that_is_broken_or_ambiguous(text, named):
    Path("a.csv").write_bytes(text)
    with pytest.raises(mrc.InputError, match=rf"a\.csv: .*{named}"):
        mrc.load_dictionary("a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "0.0,-0.866025,0.866025\n1,-0.5,-0.5",
        "1,-0.5,-0.5\n0,0.866025,-0.866025",
        "0.0,1,0.6\n1,0,0.8",
        "0.0,1,2\n1,0,3\n0,1,4",
        "1,2,3\n4,5,6\n7,8,9",
    ],
)
def test_whole_numbers_that_are_kept(text):
    Path("a.csv").write_text(text)
    matrix, notes = read_signals("a.csv", None, "rows")
    np.testing.assert_array_equal(matrix, np.loadtxt("a.csv", delimiter=","))
    assert not notes


@pytest.mark.parametrize(
    "cell",
    ["1/Sqrt[2]", "Sqrt[2]", "-cos(pi/3)", "exp(1)", "np.float64(0.5)", "2*a", "e^2", "1.234.567"],
)
def test_expressions_are_not_dropped_as_labels(cell):
    for text in (f"{cell},1,0\n{cell},0,1\n", f"{cell},{cell}\n1,0\n0,1\n"):
        Path("a.csv").write_text(text)
        with pytest.raises(mrc.InputError, match=f"line 1: '{re.escape(cell)}' is not a number"):
            mrc.load_signals("a.csv", layout="rows")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n" + "0.6,0.8\n" * 20, "line 1 may be a header"),
        ("0,1,2\n1,0,0.6\n0,1,0.8\n", "line 1 may be a header"),
        ("0,1,3\n1,0,4\n", "column 1 may be an index"),
        ("My atoms\n1 4 7.5\n2 5 8\n3 6 9\n", "column 1 may be an index"),
        (",b,c\n1,0,0.6\n0,1,0.8\n", "column 1 may be an index"),
        (",b,c\n0.6,1,0\n0.8,0,1\n", "column 1 has the heading ''"),
        ("Id,Vg,Vd\n0.6,1,0\n0.8,0,1\n", "column 1 has the heading 'Id'"),
        ("x,0.5\nx,1,0,0.6\ny,0,1,0.8\n", "line 1 has 2 cells.*begin it with #"),
        ("low,low,3\n1,0,0.6\n0,1,0.8\n", "line 1: 'low'"),
        ("x,1,0\n" * 7000 + "0.5,0,1\n", "line 7001: '0.5' is not a row label"),
        ("index,a,b\n" + "7,1,0\n" * 7000 + "0.5,0,1\n", "line 7002: '0.5' is not a row label"),
    ],
    ids=lambda value: value[:24],
)
def test_numbers_that_may_be_data_are_not_dropped(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(mrc.InputError, match=message):
        mrc.load_signals("a.csv", layout="rows")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "# name: D\n# type: matrix\n 1 0 0.6\n 0 1 0.8\n\n\n"
            "# name: err\n# type: matrix\n 0.3 0.2 0.1\n",
            "line 7 is a comment between rows",
        ),
        ("1,0\n1,1\n# err\n" + "\n" * 70_000 + "3,2\n", "line 3 is a comment between rows"),
        ("# name: D\n# type: sparse matrix\n1 1 0.5\n1 2 0.5\n", "type: sparse matrix"),
        ("# name: D\n# type: diagonal matrix\n1.5\n2.5\n", "type: diagonal matrix"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 .5\n2 2 .5\n", "MatrixMarket"),
    ],
    ids=lambda value: value[:24],
)
def test_text_that_is_not_one_matrix_is_refused(text, message):
    Path("a.txt").write_text(text)
    with pytest.raises(mrc.InputError, match=message):
        mrc.load_signals("a.txt", variable="D", layout="rows")


@pytest.mark.parametrize(
    "text",
    [
        "1,0,0.6j\n0,1j,0.48-0.64j\n",
        " (1+0j), (0+0j), (0+0.6j)\n (0+0j), (0+1j), (4.8e-01-6.4e-01j)\n",
        " (1+0j)  (0+0j)  (0+0.6j)\n (0+0j)  (0+1j)  (0.48-0.64j)\n",
        "1+0i,0+0i,0+0.6i\n0+0i,0+1i,0.48-0.64i\n",
        ",0,1,2\n0,(1+0j),0j,0.6j\n1,0j,1j,(0.48-0.64j)\n",
    ],
)
def test_complex_table_is_read_in_real_form(text):
    Path("a.csv").write_text(text)
    expected = mrc.dictionaries.real_form([[1, 0, 0.6j], [0, 1j, 0.48 - 0.64j]])
    np.testing.assert_allclose(mrc.load_dictionary("a.csv", real_form=True), expected)


def test_complex_entry_between_real_blocks_keeps_every_row():
    Path("a.csv").write_text("0.5,0.25\n" * 5000 + "1i,2\n" + "0.25,0.5\n" * 5000)
    expected = [[0.5, 0.25]] * 5000 + [[1j, 2]] + [[0.25, 0.5]] * 5000
    np.testing.assert_array_equal(read_table(Path("a.csv"))[0], expected)


@pytest.mark.parametrize("label", ["", "NaN", "n/a", "NA", '""'])
def test_missing_group_label_in_text_is_refused(label):
    Path("groups.txt").write_text(f"a\n{label}\nb\n")
    labels, _ = read_input("groups", "groups.txt", "", {})
    with pytest.raises(mrc.InputError, match="some labels are missing"):
        group_labels(labels, 3)


def test_group_labels_with_row_numbers_are_refused():
    pd.Series(["a", "a", "b"]).to_csv("groups.csv", header=False)
    with pytest.raises(mrc.InputError, match="row number"):
        read_input("groups", "groups.csv", "", {})
    Path("groups.csv").write_text("1,a\n1,a\n2,a\n")
    assert group_labels(read_input("groups", "groups.csv", "", {})[0], 3).tolist() == [0, 0, 1]


def test_a_saved_table_of_many_atoms_reads_back():
    atoms = random_dictionary(16, 6000)
    mrc.save_dictionary("a.csv", atoms)
    np.testing.assert_array_equal(mrc.load_signals("a.csv", layout="rows"), atoms)


@pytest.mark.parametrize(
    ("line", "named"),
    [("7;x;1", "line 5002: 'x'"), ("7;1", "line 5002 has 2 cells"), ("7;1.234;1", "thousands")],
)
def test_a_long_table_is_read_and_checked_to_its_end(line, named):
    signals = np.random.default_rng(0).standard_normal((6000, 2))
    lines = pd.DataFrame(signals).to_csv(sep=";", decimal=",").splitlines()
    lines.insert(3000, "")
    Path("a.csv").write_text("\n".join(lines))
    np.testing.assert_array_equal(mrc.load_signals("a.csv"), signals)
    lines[5001] = line
    Path("a.csv").write_text("\n".join(lines))
    with pytest.raises(mrc.InputError, match=named):
        mrc.load_signals("a.csv")


# Small whole numbers are the ones that can pass for a header or an index.
ENTRIES = st.sampled_from([0, 1, 2, 3, -1, 0.5, 1.234]) | st.floats(-1e6, 1e6)
MATRICES = arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=ENTRIES)
DIALECTS = st.sampled_from(
    [(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), (",", ",")]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(
    matrix=MATRICES,
    dialect=DIALECTS,
    header=st.sampled_from(["none", "numbers", "words"]),
    index=st.sampled_from(["none", "numbers", "words", "R"]),
    title=st.sampled_from(["", "Atoms\n", "Trained for 500 steps\n\n", "# 4 6\n"]),
    bare=st.booleans(),
    windows=st.booleans(),
)
@example(np.array([[0, -0.8, 0.8], [1, -0.5, -0.5]]), (",", "."), "none", "none", "", True, False)
def test_a_matrix_reads_back_or_is_refused(matrix, dialect, header, index, title, bare, windows):
    """`bare` writes whole numbers without a point, as spreadsheets and R do."""
    # Two matrices can have the same text. These are the cases that docs/files.md settles.
    assume(not (bare and [0, 1, 2] in (matrix[0, :3].tolist(), matrix[:3, 0].tolist())))
    frame = pd.DataFrame(matrix)
    frame = frame.add_prefix("V") if header == "words" else frame
    frame = frame.add_prefix("pixel ", axis=0) if index == "words" else frame
    frame = frame.rename(index=lambda i: f"'{i + 1}'") if index == "R" else frame
    text = title + frame.to_csv(
        sep=dialect[0],
        decimal=dialect[1],
        header=header != "none",
        index=index != "none",
        index_label=False if index == "R" else None,
        float_format="%.17g" if bare else None,
        lineterminator="\n",
    ).replace("'", '"')
    Path("a.csv").write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" * windows)
    try:
        result, notes = read_signals("a.csv", None, "rows")
    except mrc.InputError:
        # A title with a number and with a row's cell count may be a row.
        row_width = matrix.shape[1] + (index != "none")
        title_fits = dialect[0] == " " and len(title.split()) == row_width == 4
        assert bare or dialect[1] == "," or min(matrix.shape) < 3 or title_fits
    else:
        np.testing.assert_array_equal(result, matrix)
        assert bool(notes) == (bool(title) or (header, index) != ("none", "none"))
