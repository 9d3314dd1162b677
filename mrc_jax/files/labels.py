"""Identifies the only cells of a text table that are not data: names and indices.

Every other cell must parse as a number, so an unrecognised spelling is an error and is never
dropped. Whole numbers that can be either an index or data are an error too.
"""

import re
from collections.abc import Callable

from mrc_jax.base.validation import InputError, is_missing_label

#: Tests a cell of a label column. It is applied to every row of the file.
LabelPredicate = Callable[[str], bool]

_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d[-/.]\d\d[-/.]\d\d"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?"
_UNIT = r" \([^()]*\)| \[[^][]*\]"  # The space distinguishes `mass (kg)` from `cos(1)`.
_NAME = re.compile(
    r"(?i)(?!(nan|inf|infinity|pi|true|false)\b|sqrt)"  # Values that are spelt with letters.
    rf"(?=[^\W\d]|{_DATE}|{_TIME})"
    rf"(?>{_DATE}|{_TIME}|{_UNIT}|[^][(){{}}+*/^\\])+"
)
_INDEX_HEADING = re.compile(r"(?i)id|index|level_\d+|unnamed: [\d.]+")
# A shorter range, such as 0, 1, is also a standard basis vector.
_MIN_RANGE_LENGTH = 3


def is_name(cell: str) -> bool:
    """Whether `cell` starts with a letter, a date or a time, and has no operator or call."""
    return _NAME.fullmatch(cell) is not None and not is_missing_label(cell)


def count_data_cells(cells: list[str]) -> int:
    """Returns the number of `cells` that are neither empty nor names."""
    return sum(not _is_name_or_empty(cell) for cell in cells)


def is_title(cells: list[str], table_width: int) -> bool:
    """Whether a line is only names, or is a sentence of another width than the table's rows."""
    is_sentence = len(cells) != table_width and is_name(cells[0]) and is_name(cells[-1])
    return is_sentence or not count_data_cells(cells)


def is_index_header(cells: list[str], rows_below: list[list[str]], line_number: int) -> bool:
    """Whether the first line with data cells is a column index, such as pandas' `,0,1,2`."""
    if not rows_below or len(rows_below[0]) - len(cells) not in (0, 1):
        return False
    start = next(i for i, cell in enumerate(cells) if not _is_name_or_empty(cell))
    numbers = cells[start:]
    has_corner = start > 0 and (not cells[0] or _INDEX_HEADING.fullmatch(cells[0]) is not None)
    is_marked = has_corner and bool(rows_below[0][0])
    remedy = "fill its first cell" if is_marked else f"write its first number as {numbers[0]}.0"
    return _is_index(
        numbers,
        [cell for row in rows_below for cell in row[-len(numbers) :]],
        is_marked=is_marked,
        is_suspected=False,
        error_message=f"line {line_number} may be a header or data; if it is a header, begin it"
        f" with #; if it is data, {remedy}",
    )


def find_label_columns(
    header: list[str], rows: list[list[str]], has_quoted_labels: bool
) -> tuple[LabelPredicate, ...]:
    """Returns a predicate for each leading column of names or indices.

    Args:
        header: The cells of the line above `rows`, or an empty list.
        rows: The cells of the first rows, all of one width.
        has_quoted_labels: Whether rows quote their first cell but not their last, as R does.
    """
    width = len(rows[0])
    is_title = sum(map(bool, header)) < 2 and not len(header) == width == 2
    headings = header if len(header) == width and not is_title else []
    data_columns = [i for i in range(width) if not (headings and _is_index_heading(headings[i]))]
    predicates: list[LabelPredicate] = []
    for column in range(width - 1):
        cells, heading = [row[column] for row in rows], headings[column] if headings else None
        remedy = "give it a heading" if heading == "" else f"write its first number as {cells[0]}.0"
        if all(map(_is_name_or_empty, cells)) and (any(cells) or not heading):
            predicates.append(_is_name_or_empty)
        elif heading and _is_index_heading(heading) and all(map(_is_identifier, cells)):
            predicates.append(_is_identifier)
        elif _is_index(
            cells,
            [row[i] for row in rows for i in data_columns if i > column],
            is_marked=heading == "" or (column == 0 and has_quoted_labels),
            is_suspected=column == 0 and len(header) == width - 1 and not is_title,
            error_message=f"column {column + 1} may be an index or data; if it is an index, delete"
            f" it or give it the heading 'index'; if it is data, {remedy}",
        ):
            predicates.append(str.isdecimal)
        elif column == 0 and column not in data_columns:
            raise InputError(
                f"column 1 has the heading {heading!r}, which marks an index, but its cells are not"
                " whole numbers or names; delete it, or give it another heading if it is data"
            )
        else:
            break
    return tuple(predicates)


def _is_index(
    cells: list[str],
    other_cells: list[str],
    *,
    is_marked: bool,
    is_suspected: bool,
    error_message: str,
) -> bool:
    """Whether the `cells` of a line or a column are an index. Raises if that is ambiguous.

    Args:
        cells: The candidate index.
        other_cells: The data cells that it would label.
        is_marked: Whether an empty heading or quotes mark `cells` as an index.
        is_suspected: Whether the line above has no cell for them. It may be a title.
        error_message: The message for the ambiguous case.
    """
    if not all(map(str.isdecimal, cells)):
        return False
    is_float = [not cell.lstrip("+-").isdecimal() for cell in other_cells]
    is_zero_based, is_one_based = _is_range(cells, 0), _is_range(cells, 1)
    is_long = len(cells) >= _MIN_RANGE_LENGTH
    if is_marked and (is_zero_based or is_one_based or all(is_float)):
        return True
    if is_long and all(is_float) and (is_zero_based or (is_one_based and is_suspected)):
        return True
    is_unique = len(set(cells)) == len(cells) > 1 and cells != ["1", "0"]
    if (
        is_marked
        or is_zero_based
        or (is_one_based and is_long and any(is_float))
        or (is_unique and (is_suspected or all(is_float)))
    ):
        raise InputError(error_message)
    return False


def _is_name_or_empty(cell: str) -> bool:
    return not cell or is_name(cell)


def _is_identifier(cell: str) -> bool:
    return cell.isdecimal() or _is_name_or_empty(cell)


def _is_index_heading(heading: str) -> bool:
    return not heading or _INDEX_HEADING.fullmatch(heading) is not None


def _is_range(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))
