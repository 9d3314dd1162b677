"""Reads the numbers of a text table with `np.loadtxt`, a block of lines at a time."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import InputError
from mrc_jax.files.labels import (
    LabelPredicate,
    count_data_cells,
    find_label_columns,
    is_index_header,
    is_title,
)

_BLOCK_SIZE, _BLOCK_LINES = 2**15, 10  # This many characters, and then this many more lines.
# A spreadsheet's #DIV/0!, #N/A or #### begins no comment.
_COMMENT = re.compile(r"(?m)^[ \t]*(%|#(?![A-Z¡¿][A-Z/]|#+[,;\t])).*|(?<=\d)[ \t]+#[ \t].*")
# Comments by which Matrix Market and Octave declare that the lines below are not a matrix's rows.
_OTHER_FORMAT = re.compile(r"(?m)^(%%MatrixMarket|# type: (?!(float |bool )?matrix)).*")
_TWO_SPACED_NUMBERS = re.compile(r"(?i)(^| )([+-]?\d+(,\d+)?(e[+-]?\d+)?( +|$)){2}$")
_DECIMAL_COMMA = re.compile(r"(?i)(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d*,\d+(e.+)?")  # Not 1,234.
_MATLAB_IMAGINARY_UNIT = re.compile(r"(?<=[\d.])i\b")
# NumPy would parse a spreadsheet's negative number (1.5) as the complex number 1.5+0j.
_PARENTHESIZED_REAL = re.compile(r"\([-+\d.eE\s]*\)")
_TOTAL = re.compile(r'(?i)\W*((grand )?totals?|sum|mean|average)[:"]*[,;\s]')
_loadtxt = functools.partial(np.loadtxt, comments=None, quotechar='"', ndmin=2)


class _Table(NamedTuple):
    delimiter: str | None  # None is any run of spaces.
    width: int
    label_columns: tuple[LabelPredicate, ...]
    decimal_comma: bool
    header: str | None
    first_line: int


class _Block(NamedTuple):
    """Consecutive lines from number `start`, without comments and trailing empty cells."""

    start: int
    lines: list[str]
    comment_lines: list[int]


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """Returns a table's float64 or complex128 matrix, and what was left out of the file."""
    skipped: Counter[str] = Counter()
    with path.open(encoding="utf-8-sig") as file:
        blocks = _read_blocks(file, skipped)
        head = next((block for block in blocks if any(block.lines)), _Block(1, [], []))
        numbered_lines = {n: line for n, line in enumerate(head.lines, head.start) if line}
        table, left_out = _infer_layout(numbered_lines)
        head = _Block(
            table.first_line,
            head.lines[table.first_line - head.start :],
            [n for n in head.comment_lines if n > table.first_line],
        )
        require_memory(8 * table.width * path.stat().st_size // len(head.lines[0]), "reading it")
        # The buffer grows in place, where joining blocks would double the memory.
        buffer, dtype = bytearray(), np.dtype(float)
        for block in _reject_separators(itertools.chain([head], blocks)):
            values = _parse_block(table, block)
            if values.dtype.itemsize > dtype.itemsize:  # The first complex number.
                buffer, dtype = bytearray(np.frombuffer(buffer).astype(complex)), values.dtype
            buffer += values.astype(dtype, copy=False).tobytes()
    if total := _TOTAL.match(next(filter(None, reversed(block.lines)))):
        raise InputError(f"its last row, {total[1]!r}, may sum up the others; delete or rename it")
    left_out += [f"{count} {what}{'s' * (count > 1)}" for what, count in skipped.items() if count]
    column_count = table.width - len(table.label_columns)
    return np.frombuffer(buffer, dtype).reshape(-1, column_count), left_out


def read_lines(path: Path) -> tuple[np.ndarray, list[str]]:
    """Returns a file's lines as labels. None is left out, so a header shows as one too many."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]
    row_numbers = (re.match(r'"?(\d+)"?[,;\s]', line) for line in lines)
    offsets = {match and int(match[1]) - index for index, match in enumerate(row_numbers)}
    if offsets in ({0}, {1}):
        raise InputError(
            "every line starts with its row number, so each signal would be in a group of its own;"
            " delete that column"
        )
    return np.array(lines), []


def _read_blocks(file: TextIO, skipped: Counter[str]) -> Iterator[_Block]:
    """Yields the blocks of `file`, and counts its comments and empty rows in `skipped`."""
    start = 1
    while text := file.read(_BLOCK_SIZE) + "".join(itertools.islice(file, _BLOCK_LINES)):
        text = (text.replace('""', "").replace(', "', ',"') if '"' in text else text).replace(
            "−", "-"
        )
        comment_count, comment_lines = 0, []
        if "#" in text or "%" in text:
            if declaration := _OTHER_FORMAT.search(text):
                raise InputError(
                    f"{declaration[0]!r} declares data that are not the rows of a matrix; save the"
                    " matrix as .npz, or as .mat with -v7"
                )
            numbered_lines = enumerate(text.split("\n"), start)
            comment_lines = [n for n, line in numbered_lines if _COMMENT.match(line)]
            text, comment_count = _COMMENT.subn("", text)
        lines = [line.rstrip(",; \t\v\f\xa0") for line in text.removesuffix("\n").split("\n")]
        empty_count = 0 if all(lines) else len(re.findall(r"(?m)^[,;\t]+$", text))
        skipped.update({"comment": comment_count, "empty row": empty_count})
        yield _Block(start, lines, comment_lines)
        start += len(lines)


def _reject_separators(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Yields the blocks that have rows. Raises if a row follows a comment line.

    Octave and repeated calls of `np.savetxt` separate the arrays in one file by comments alone.
    """
    comment_lines: list[int] = []
    for block in blocks:
        comment_lines = comment_lines or block.comment_lines
        if comment_lines and any(block.lines[max(comment_lines[0] - block.start, 0) :]):
            raise InputError(
                f"line {comment_lines[0]} is a comment between rows, which may separate two arrays;"
                " save each array in its own file, or delete the comment"
            )
        if any(block.lines):
            yield block


def _infer_layout(lines: dict[int, str]) -> tuple[_Table, list[str]]:
    """Returns a table's layout from its first `lines`, by number, and the parts left out."""
    # Of the last two lines that hold numbers, one may be a title, a footer or cut short.
    last_lines = (line for line in reversed(lines.values()) if _count_numbers(line))
    if not (sample := max(itertools.islice(last_lines, 2), key=_count_numbers, default="")):
        raise InputError("it has no line of numbers")
    delimiter, line_numbers = _detect_delimiter(sample), list(lines)
    width = len(_split_cells(sample, delimiter))
    cells = [_split_cells(line, delimiter) for line in lines.values()]
    first_row = next(i for i, row in enumerate(cells) if not is_title(row, width))
    first_row += is_index_header(cells[first_row], cells[first_row + 1 :], line_numbers[first_row])
    header = cells[first_row - 1] if first_row else []
    if delimiter and len(header) > width:
        raise InputError(
            f"its header has {len(header)} cells, and its lines of numbers {width}; if line"
            f" {line_numbers[first_row - 1]} is a title, begin it with #"
        )
    rows = [row for row in cells[first_row:] if len(row) == width]
    if not rows:
        raise InputError(f"line {line_numbers[first_row]} is ragged or cut short")
    has_quoted_labels = sample.startswith('"') and not sample.endswith('"')
    label_columns = find_label_columns(header, rows, has_quoted_labels)
    label_count = len(label_columns)
    table = _Table(
        delimiter,
        width,
        label_columns,
        decimal_comma=any(_DECIMAL_COMMA.fullmatch(x) for row in rows for x in row[label_count:]),
        header=lines[line_numbers[first_row - 1]] if first_row else None,
        first_line=line_numbers[first_row],
    )
    left_out = [
        f"line {n}, a title or header ({lines[n][:30]!r})" for n in line_numbers[:first_row]
    ]
    left_out += [f"column {i + 1}, of row labels ({rows[0][i]!r}, ...)" for i in range(label_count)]
    return table, left_out


def _detect_delimiter(line: str) -> str | None:
    """Returns a line's delimiter. Commas yield to the others, since they may be decimal."""
    line = re.sub(r'"[^"]*"', "0", line).strip().replace(",\t", ",")
    delimiters = ";\t" if _TWO_SPACED_NUMBERS.search(line) else ";\t,"
    return next((delimiter for delimiter in delimiters if delimiter in line), None)


def _count_numbers(line: str) -> int:
    return count_data_cells(_split_cells(line, _detect_delimiter(line)))


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    return [cell.strip() for cell in _loadtxt([line], object, delimiter=delimiter)[0]]


def _parse_lines(table: _Table, lines: list[str]) -> np.ndarray | None:
    """Returns the real or complex numbers in `lines`, or None if a line does not fit `table`."""
    lines = list(filter(None, lines))
    if table.decimal_comma:  # A point among decimal commas may group thousands, so it must fail.
        comma = r',(?=\d[^,\n]*")' if table.delimiter == "," else ","
        lines = re.sub(comma, ".", "\n".join(lines).replace(".", "?")).split("\n")
    converters = {
        column: functools.partial(_check_label, predicate, table.decimal_comma)
        for column, predicate in enumerate(table.label_columns)
    }
    parse = functools.partial(_loadtxt, delimiter=table.delimiter, converters=converters)
    try:
        values = parse(lines)
    except ValueError:
        if any(map(_PARENTHESIZED_REAL.search, lines)):
            return None
        try:
            values = parse([_MATLAB_IMAGINARY_UNIT.sub("j", line) for line in lines], complex)
        except ValueError:
            return None
    return values[:, len(converters) :] if values.shape == (len(lines), table.width) else None


def _check_label(predicate: LabelPredicate, decimal_comma: bool, cell: str) -> float:
    """Returns a placeholder for a label. Raises ValueError if `cell` fails `predicate`."""
    if not predicate((cell.replace("?", ".") if decimal_comma else cell).strip()):
        raise ValueError(cell)
    return 0.0


def _parse_block(table: _Table, block: _Block) -> np.ndarray:
    """Returns the numbers in `block`, or raises an error that names its first invalid line."""
    if table.header and table.header in block.lines:  # pandas repeats `0,1,2` when it appends.
        line_number = block.start + block.lines.index(table.header)
        raise InputError(f"line {line_number} repeats the header; delete it")
    if (values := _parse_lines(table, block.lines)) is not None:
        return values
    # A line is parsed twice over, so that a quote that it leaves open fails too.
    line_number, line = next(
        (n, line)
        for n, line in enumerate(block.lines, block.start)
        if line and _parse_lines(table, [line] * 2) is None
    )
    title_hint = "; if it is a title or a header, begin it with #"
    message = f"line {line_number}{_describe_invalid_line(table, line)}"
    raise InputError(message + title_hint * (line_number == table.first_line))


def _describe_invalid_line(table: _Table, line: str) -> str:
    """Returns the cause for which `line` does not fit `table`, to follow its line number."""
    if len(cells := _split_cells(line, table.delimiter)) != table.width:
        return (
            f" has {len(cells)} cells, where the table has {table.width}: it is ragged, cut short,"
            " or followed by something else"
        )
    for column, predicate in enumerate(table.label_columns):
        if not predicate(cells[column]):
            return f": {cells[column]!r} is not a row label like the others in column {column + 1}"
    single_cell = table._replace(width=1, label_columns=())
    data_cells = cells[len(table.label_columns) :]
    cell = next((x for x in data_cells if _parse_lines(single_cell, [f'"{x}"']) is None), line)
    is_grouped = re.fullmatch(r"[+-]?\d+([.,'\s]\d+)+", cell) is not None
    hint = "; it may mark decimals or thousands, so save it as in 1234.5" * is_grouped
    return f": {cell!r} is not a number{hint}"
