"""The numbers in a file, and the rules that select their columns and detect summaries."""

import re
import zipfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..options import InputError, Source, find_columns, list_columns
from ..report import format_count, format_list
from .cells import MISSING, describe_invalid_cell

HEAD_ROWS = 200  # The rules infer the delimiter, the header and the column types from this many rows.
_BLOCK_SIZE = 2**22  # Values of a memory-mapped array that are validated at once.
_STREAMING_BYTES = 2**28  # A smaller file is passed as a view, since JAX cannot cache the program for a `memmap`.
_INDEX_NAMES = {"#", "id", "index", "no.", "nr", "nr.", "row", "rownames", "row.names", "unnamed: 0", "...1"}
_INTEGER_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d\.0")
_SUMMARY_LABEL = re.compile(
    r"(?i)\s*((.* )?(sub-?)?totals?( .*)?|sum|(zwischen|gesamt)?summe|gesamt|Σ|overall|count|mean|average|avg|median"
    r"|mittelwert|std|std?\.? ?dev|standard deviation|variance|min(imum)?|max(imum)?)\W*(\(.*)?"
)
_SUMMARY_ADVICE = "Delete the row, skip it with --footer ROWS if it is at the end, or pass --footer 0 if it is data."


class Table(NamedTuple):
    source: Source
    values: np.ndarray  # NaN where a cell is not a number.
    rows: Any  # The number of each row in the file.
    names: list[str]  # Empty for a column without a heading.
    cells: Any = None  # The DataFrame that `values` was parsed from, or None for a NumPy file.
    label_columns: Sequence[int] = ()
    empty_rows: Any = ()

    def describe_column(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names[column] else "")

    def is_empty_column(self, column: int) -> bool:
        return self.cells is not None and str(self.cells.iat[0, column]) == "nan" and not self.cells[column].count()

    def make_error(self, row: int, column: int, reason: str) -> InputError:
        return InputError(f"Row {self.rows[row]}, {self.describe_column(column)}: {reason}")

    def select_columns(self, excluded: Sequence[int] = (), *, is_single: bool = False) -> list[int]:
        """Return the columns of `--column`, or else those with data. `is_single` asks for one column or one row."""
        filled = [j for j, name in enumerate(self.names) if name or not self.is_empty_column(j)]
        names = self.names[: filled[-1] + 1]
        columns = [j for selector in self.source.columns or () for j in find_columns(names, selector)]
        if len({*columns, *excluded}) < len(columns) + len(excluded):
            raise InputError("A column is selected twice.")
        if not columns:
            candidates = [j for j in range(filled[0], len(names)) if j not in excluded]
            columns = [j for j in candidates if not _is_row_label(self, j)] or candidates
            if len(columns) > 1 and not is_single and _has_row_numbers(self, columns):
                columns = columns[1:]
        if not columns or (is_single and len(columns) > 1 and (excluded or any(names) or len(self.values) > 1)):
            raise InputError(f"Select the column of values with --column. {list_columns(names)}")
        return columns

    def read_numbers(self, columns: list[int], *, allow_missing: bool = False) -> np.ndarray:
        """Return the values in `columns`, which must be finite. With `allow_missing`, a missing value is NaN."""
        is_slice = columns == list(range(columns[0], columns[-1] + 1))
        values = self.values[:, slice(columns[0], columns[-1] + 1) if is_slice else columns]  # A slice is not copied.
        step = _BLOCK_SIZE // len(columns) + 1
        for start in range(0, len(values), step):
            for i, j, *axes in np.argwhere(~np.isfinite(values[start : start + step])).tolist():
                cell = values[start + i, j, *axes] if self.cells is None else self.cells.iat[start + i, columns[j]]
                if not (allow_missing and str(cell).strip().casefold() in MISSING):
                    raise self.make_error(start + i, columns[j], describe_invalid_cell(cell))
        described = format_list([self.describe_column(j) for j in columns])
        self.source.notes.append(f"Read {format_count(len(values), 'row')} of {described}.")
        return values

    def read_observations(self, columns: list[int]) -> np.ndarray:
        """Return `read_numbers`, unless one of the last rows or the last column summarizes the others."""
        values = self.read_numbers(columns)
        if self.cells is None or len(values) == 1:
            return values
        _check_last_rows(self, values)
        if self.source.columns:  # A summary that one column does not reveal may be evident in all of them.
            _check_last_rows(self, self.values[:, np.isfinite(self.values).all(0)])
        if not self.source.columns and (summary := _match_summary(values[:HEAD_ROWS, :-1].T, values[:HEAD_ROWS, -1])):
            raise InputError(f"Column {columns[-1] + 1} is the {summary} of the others. Select the data with --column.")
        return values


def load_array(source: Source, max_ndim: int = 2) -> Table:
    """Return the real array in an `.npy` or `.npz` file, with a vector as one column."""
    try:
        loaded = np.load(source.file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError("The file is truncated, holds Python objects or is not a NumPy file.") from error
    array = loaded if isinstance(loaded, np.ndarray) else np.asarray(loaded[source.select_sheet(loaded.files)])
    if array.dtype.kind not in "biuf" or not 0 < array.ndim <= max_ndim or not array.size:
        raise InputError(f"Expected real numbers on at most {max_ndim} axes, got {array.dtype} of shape {array.shape}.")
    if isinstance(array, np.memmap) and array.offset + array.nbytes < source.file.stat().st_size:
        raise InputError(f"More data follow the array of shape {array.shape}. Save one array in each .npy file.")
    if source.header or source.footer:
        raise InputError("--header and --footer do not apply to a NumPy file.")
    array = array if array.nbytes > _STREAMING_BYTES else np.asarray(array)
    array = array if array.dtype.isnative and array.itemsize <= 8 else array.astype(float)  # JAX requires this.
    array = array[:, None] if array.ndim == 1 else array
    return Table(source, array, range(1, len(array) + 1), [""] * array.shape[1])


def _has_decimals(values: np.ndarray) -> bool:
    return bool((np.floor(values) < values).any())


def _is_row_label(table: Table, column: int) -> bool:
    """Return whether `column` holds labels or an index. Raise if its integers could be dates or data."""
    head, name = table.values[:HEAD_ROWS, column], table.names[column].lower()
    # A refractive index has decimals, and the counts of the word "index" are mostly 0.
    is_index = name in _INDEX_NAMES and not _has_decimals(head) and (head == 0).sum() <= max(1, len(head) / 2)
    if column in table.label_columns or is_index or (any(table.names) and not any(table.names[: column + 1])):
        return True
    is_date = table.cells is not None and len(head) > 1 and all(_INTEGER_DATE.fullmatch(str(x)) for x in head)
    if is_date and name not in ("date", "datum", "day"):
        raise InputError(f"The integers in {table.describe_column(column)} could be dates. Select data with --column.")
    return is_date


def _has_row_numbers(table: Table, columns: list[int]) -> bool:
    """Return whether the first of `columns` counts the rows beside decimals. Raise if it could be an index or data."""
    first, head = columns[0], table.values[:HEAD_ROWS]
    index, count, is_beside_decimals = head[:, first].astype(float), len(head), _has_decimals(head[:, columns[1:]])
    if head.ndim > 2 or _has_decimals(index) or not (index >= 0).all():
        return False
    is_counter = (np.diff(index) == 1).all() and count >= {0: 2, 1: 3}.get(index[0], 5)
    if is_counter and is_beside_decimals and count >= {0: 3, 1: 5}.get(index[0], np.inf):
        return True
    is_permuted = len(set(index)) == count >= 5 and ((np.diff(index) > 0).all() or index.max() < 4 * len(table.values))
    is_index = len(set(index)) > max(1, count / 2) if is_beside_decimals else is_permuted
    if is_counter or (is_index and table.cells is not None and not table.names[first]):
        advice = f"Pass --column {first + 2}- to skip it, or --column {first + 1}- if it is data."
        raise InputError(f"The integers in {table.describe_column(first)} could be a row index. {advice}")
    return False


def _check_last_rows(table: Table, values: np.ndarray) -> None:
    """Raise if one of the last rows of `values` is the total or the mean of those above, and --footer is not given."""
    row_count = 3 if values.shape[1] > 1 or _has_decimals(values[-3:]) else 1  # Counts often equal their mean.
    for row in range(len(values))[-row_count:] if table.source.footer is None else ():
        if summary := _match_summary(values[:row], values[row]):
            raise InputError(f"Row {table.rows[row]} is the {summary} of the rows above. {_SUMMARY_ADVICE}")


def _match_summary(others: np.ndarray, last: np.ndarray) -> str | None:
    """Return "total" or "mean" if `last` is that of `others`, allowing for the digits that a spreadsheet rounds off."""
    if len(others) < 2 or others.size < 5:
        return None
    total, spread = others.sum(0), (others[:HEAD_ROWS] - others[0]).std(0)
    last_digit = np.select([last.round(n) == last for n in range(16)], 10.0 ** -np.arange(16), 1e-16 * abs(last))
    error, tolerance = abs(last - total / len(others)), spread * (0.1 if np.count_nonzero(spread) > 1 else 0.002)
    is_mean = (error <= 0.6 * last_digit + 1e-12 * abs(last)).all() and 2 * sum(error < tolerance) > sum(spread > 0)
    # Integers that are mostly 0, or that cancel, often add up to a small last value by coincidence.
    is_total = np.allclose(last, total, 0.005, np.minimum(last_digit, tolerance)) and sum(abs(total) / last_digit) >= 5
    return "total" if is_total else "mean" if is_mean else None


def check_summary_labels(table: Table) -> Table:
    """Return `table`, unless a row is labeled as a summary in a column that is not constant."""
    for j, column in table.cells.select_dtypes(exclude="number").items() if table.source.footer is None else ():
        labels = column.unique().tolist()
        if len(labels) > 1 and (label := next(filter(_SUMMARY_LABEL.fullmatch, map(str, labels)), None)):
            raise table.make_error(column.tolist().index(label), j, f"{label!r} labels a summary. {_SUMMARY_ADVICE}")
    return table
