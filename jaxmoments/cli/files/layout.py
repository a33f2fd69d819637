"""Separate titles, the header and comments from the data of a text file or a workbook."""

import io
import itertools
import re
import statistics
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..options import InputError, Source
from .cells import AMBIGUOUS_NUMBER, find_decimal_marks, is_label, is_label_column, is_name, is_number, parse_cells
from .table import HEAD_ROWS, Table, check_summary_labels
from .text import detect_delimiter, iter_rows, read_text


def load_table(source: Source, *, min_columns: int = 1, is_sequence: bool = False) -> Table:
    """Return the table in `source`. With `min_columns=2`, `1,5` is two cells. A sequence may start with an integer."""
    text = read_text(source)
    delimiter = detect_delimiter(text, source, min_columns=2 if "2" in (source.columns or ()) else min_columns)
    row_count = (source.header or 0) + min(HEAD_ROWS, 20 + text.count("\n", 0, 2**15))  # Fewer if the rows are long.
    head = {i: row for i, row in enumerate(itertools.islice(iter_rows(text, delimiter), row_count), 1) if any(row)}
    header_row, names = _find_header(head, text, delimiter, source)
    data = [row for number, row in head.items() if number > header_row and not _is_comment(row)]
    names += [""] * (max(map(len, data)) - len(names))
    mark = source.decimal or _infer_decimal_mark(data, delimiter)
    cells, empty_rows = _read_cells(text, delimiter, header_row, names, mark)
    labels = [j for j, column in cells[:HEAD_ROWS].select_dtypes(exclude="number").items() if is_label_column(column)]
    values = np.full(cells.shape, np.nan, order="F")
    for j, column in cells.drop(columns=labels).items():
        values[:, j] = column if column.dtype.kind in "iuf" else parse_cells(column.tolist(), mark, source.decimal)
    if source.header is None and not any(names) and _has_numeric_header(data, values, cells.index, is_sequence):
        names, values, cells = data[0] + names[len(data[0]) :], values[1:], cells[1:]
    source.note_skipped_rows(pd.RangeIndex(1, cells.index[-1]).difference(cells.index))
    return check_summary_labels(Table(source, values, cells.index, names, cells, labels, empty_rows))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("# ") or (row[0] == "#" and not any(row[1:]))


def _find_header(head: dict[int, list[str]], text: str, delimiter: str, source: Source) -> tuple[int, list[str]]:
    """Return the number of the last row above the data, and the column names. `head` has the first rows by number."""
    rows = {i: row for i, row in head.items() if i > (source.header or 0) and not _is_comment(row)}
    patterns = {i: frozenset(j for j, cell in enumerate(row) if is_number(cell)) for i, row in rows.items()}
    if not any(patterns.values()):
        raise InputError("The file has no rows of numbers. If its columns were not split, pass --delimiter.")
    numeric = statistics.mode(filter(None, reversed(patterns.values())))
    first = next(i for i in rows if numeric <= patterns[i])
    data = [row for i, row in rows.items() if i >= first]
    width = max(j + 1 for row in data for j, cell in enumerate(row) if cell)

    def get_names(row: list[str]) -> list[str]:
        if _is_comment(row):
            names = row[0][1:].split() if len(row) == 1 < width else [row[0][1:].strip(), *row[1:]]
            return names if len(names) == width else []
        may_be_title = (width == 2 or delimiter == " ") and not source.header
        if len(row) == width - 1 and _has_row_names([cells[0] for cells in data], text, may_be_title):
            return ["", *row]
        fits = max(numeric) < len(row) and (len(row) <= width or delimiter != " ")
        return row if fits and (row[max(numeric)] or sum(map(bool, row)) > 1) else []

    def is_text(row: list[str]) -> bool:
        cells = [cell for j, cell in enumerate(row) if j in numeric and cell]
        is_title = not cells and (len(row) <= max(numeric) or sum(map(bool, row)) == 1)
        return is_title or _is_comment(row) or 2 * sum(map(is_name, cells)) > len(cells)

    if source.header:
        return source.header, get_names(head.get(source.header, [""]))
    headers = {i: names for i, row in head.items() if i < first and is_text(row) and (names := get_names(row))}
    above = rows[first - 1] if first - 1 in rows and source.header is None and delimiter != " " else []
    if not headers and any(above[1:]) and is_text(above) and " " not in "".join(above):
        raise InputError(f"Row {first - 1} has {len(above)} names for {width} columns. For a title, pass --header 0.")
    if not headers or source.header == 0:
        start = min(i for i, row in rows.items() if i >= first or not (is_text(row) or row[0].count(" ") > 1))
        return max((i for i in head if i < start), default=0), []
    number = max(headers, key=lambda i: (i in rows, i))
    is_named = {*map(str.casefold, headers[number])} & {*map(str.casefold, source.columns or ())}
    upper = headers.get(number - 1) if number - 1 in rows and delimiter != " " else None
    if upper and not is_named and re.fullmatch("[^ =]+", upper[max(numeric)]):
        raise InputError(f"Rows {number - 1} and {number} could both be the header. Delete one, or pass --header ROW.")
    return number, headers[number]


def _has_row_names(cells: list[str], text: str, may_be_title: bool) -> bool:
    """Return whether `cells` are R's row names. If the header `may_be_title`, they must be quoted, words or 1, 2, 3."""
    is_valid = all(is_label(cell) or (cell.isdecimal() and not may_be_title) for cell in cells)
    is_quoted = re.search(rf'\n"{re.escape(cells[0])}"(."[^"]*")*.[^"]', text)  # R leaves the numbers unquoted.
    return len(set(cells)) == len(cells) and bool(is_valid or is_quoted or cells[:3] == ["1", "2", "3"])


def _has_numeric_header(data: list[list[str]], values: np.ndarray, rows: Any, is_sequence: bool) -> bool:
    """Return whether the first row is pandas' header `0,1,2`. Raise if it is unlike all other rows."""
    head, first = values[:HEAD_ROWS, ~np.isnan(values[1:HEAD_ROWS]).all(0)], [cell for cell in data[0] if cell]
    if not head.size:
        return False
    steps, has_decimals, index = np.diff(head), (np.floor(head) < head).any(1), [cells[0] for cells in data[:4]]
    is_range, is_rising = first == [str(j) for j in range(len(first))], np.all(steps > 0, axis=1)
    has_index = not index[0] and all(index[1:]) and (is_range or index[1:] == list("012")[: len(index) - 1])
    if has_index or (is_range and len(first) >= (3 if has_decimals.any() else 10)):
        return True
    is_counts = 0 <= head[1:].min() < 3 if len(first) == 1 else len(first) == 2 and index[:3] == list("012")
    for description, matches in {
        "counts up from 0": [is_range and (has_decimals.any() or not is_counts)],
        "has no decimals, unlike the other rows": ~has_decimals & (head.shape[1] > is_sequence),
        "has a name, unlike the other rows": [any(map(is_name, cells)) for cells in data] if len(data) > 2 else [False],
        "has an empty first cell": [not cells[0] for cells in data],
        "is followed by an empty row": (np.diff(rows[:HEAD_ROWS]) > 1) & any(map(is_name, first)),
        "exceeds all other rows": [is_rising[0] and min(head.shape) > 2 and head[0, 0] > 2 * head[1:].max()],
        "holds years": np.isin(head, range(1900, 2101)).all(1) & (len(head) > 5),
        "is evenly spaced": is_rising & np.isclose(steps, steps[:, :1], rtol=0.02).all(1) & (head.shape[1] >= 3),
        "rises throughout": is_rising & (head.shape[1] >= 5),
        "has decimals, unlike the other rows": has_decimals & (len(head) > 5) & (head.shape[1] > is_sequence),
    }.items():
        if matches[0] and not any(matches[1:]):
            raise InputError(f"Row {rows[0]} {description}. Pass --header {rows[0]} if it is a header, or --header 0.")
    return False


def _infer_decimal_mark(data: list[list[str]], delimiter: str) -> str | None:
    """Return the only mark that the cells prove, or else the delimiter's usual one unless `1.033` is beside `670`."""
    if marks := find_decimal_marks(itertools.chain(*data)):
        return marks[0] if len(marks) == 1 else None
    columns = [c for c in itertools.zip_longest(*data, fillvalue="") if any(map(AMBIGUOUS_NUMBER.fullmatch, c))]
    has_integers = any(re.fullmatch(r"\W?\d\d+", cell) for cell in itertools.chain(*columns))
    return {",": ".", ";": ","}.get(delimiter) if columns and not has_integers else None


def _read_cells(text: str, delimiter: str, header_row: int, names: list[str], mark: str | None) -> tuple[Any, Any]:
    """Return the rows of data as a DataFrame with NaN for empty cells, and the numbers of the empty rows."""
    file = io.BytesIO((re.sub(r'\n *"?# .*', "\n#", text) if "#" in text else text).encode())
    dialect = {"sep": delimiter.replace(" ", r"\s+"), "decimal": mark or "\x02", "skipinitialspace": True}
    # Before pandas 3.1, which deprecates `float_precision`, the default parser ignores all digits after the 17th.
    verbatim = {"skip_blank_lines": False, "keep_default_na": False, "na_values": [""], "float_precision": "round_trip"}
    with warnings.catch_warnings(action="ignore"):  # pandas also warns of columns that mix numbers and text.
        cells = pd.read_csv(file, names=range(len(names)), skiprows=header_row, **dialect, **verbatim)
    cells.index += header_row + 1
    is_filled, row_count = cells.notna().to_numpy(), cells.index[-1]
    is_data = is_filled.any(1) & (is_filled[:, 1:].any(1) | (cells[0] != "#" if "#" in text else True))
    width = max(j + 1 for j, name in enumerate(names) if name or is_filled[:, j].any())
    # pandas pads a short row, although its values may have shifted.
    if not is_filled[is_data, width - 1].all() or row_count != text.count("\n"):
        lengths: Any = pd.Series([0, *map(len, iter_rows(text, delimiter))])[cells.index[is_data]]
        if lengths.min() < width:
            expected = lengths.mode().max() if lengths.nunique() > 1 else width
            row = (lengths != expected).idxmax()
            raise InputError(f"Row {row} has {lengths[row]} cells, expected {expected}. See --header and --footer.")
    return cells[is_data], cells.index[~is_filled.any(1)]
