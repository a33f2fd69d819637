"""Read a table, and select and validate its values as each command needs them."""

import re
from typing import TYPE_CHECKING, Any

from .options import InputError, Source, find_columns
from .report import show_spinner

if TYPE_CHECKING:
    from .files.table import Table

_FREQUENCY_NAME = re.compile(r"freq(uency|uencies)?|counts?|n|proportion|anzahl|häufigkeit", re.IGNORECASE)
_MOMENT_NAME = re.compile(r"m(?:oment)?[_ ]?([0-9]{1,3})", re.IGNORECASE)
_FREQUENCY_AXIS = re.compile(r"(f|k|hz|freq|frequency|frequenz)\b\D*$", re.IGNORECASE)


def read_table(source: Source, *, max_ndim: int = 2, **options: Any) -> "Table":
    """Return the table in `source`. `options` go to `load_table`, whose import of pandas a NumPy file avoids."""
    with show_spinner("Reading"):
        if source.is_array:
            from .files.table import load_array

            return load_array(source, max_ndim)
        from .files.layout import load_table

        return load_table(source, **options)


def read_integers(table: "Table", columns: list[int], *, is_signed: bool = False) -> Any:
    values = table.read_observations(columns)
    require_cells(table, columns, is_signed | (values >= 0), "is negative")
    if values.dtype.kind == "f":
        require_cells(table, columns, values == values.round(), "is not an integer")
        require_cells(table, columns, abs(values).astype(float) < 2**53, "is too large to read exactly")
    return values


def read_sequences(table: "Table", columns: list[int], *, allow_missing: bool = False) -> Any:
    """Return rows in which an entry's index matters, so that no gap may be skipped. A single column becomes a row."""
    values = table.read_numbers(columns, allow_missing=allow_missing)
    is_column, start = values.shape[1:] == (1,), 0 if any(table.names) else table.rows[0]
    if gaps := [row for row in table.empty_rows if allow_missing or (is_column and start < row < table.rows[-1])]:
        raise InputError(f"Row {gaps[0]} is empty, and may be a missing value. Fill it, or delete the row.")
    for j in {0, len(table.names) - 1} - {*columns} if allow_missing and not table.source.columns else ():
        if table.is_empty_column(j):
            raise InputError(f"Column {j + 1} is empty, and may be a missing value. Fill it, or pass --column.")
    return values.T if is_column else values


def require_cells(table: "Table", columns: list[int], is_valid: Any, reason: str) -> None:
    """Raise for the first cell of `columns` at which `is_valid` is false."""
    if not is_valid.all():
        row, j = divmod(int(is_valid.argmin()), len(columns))
        raise table.make_error(row, columns[j], f"{table.values[row, columns[j]]:.16g} {reason}.")


def select_data(table: "Table", counts: str | None, excluded: list[int], *, is_single: bool) -> tuple[list[int], Any]:
    """Return the data columns, and the frequency of each row or None. `is_single` asks for one column."""
    selected = [j for selector in table.source.columns or () for j in find_columns(table.names, selector)]
    numeric = {*range(len(table.names))} - {*table.label_columns, *excluded}
    named = [j for j in sorted(numeric - {*selected}) if _FREQUENCY_NAME.fullmatch(table.names[j])]
    named = [j for j in named if table.names[j].lower() != "n" or len({*table.values[:, j]}) > 1]  # Else the trials.
    if counts is None and named and sum(bool(table.names[j]) for j in numeric) > 1:
        if selected or not is_single or table.names[named[0]].lower() not in ("freq", "frequency"):
            advice = f"Pass --counts '{table.names[named[0]]}', or --counts none to count each row once."
            raise InputError(f"The values in {table.describe_column(named[0])} could be frequencies. {advice}")
        counts = f"#{named[0] + 1}"
    if counts is None or (counts == "none" and counts not in table.names):
        return table.select_columns(excluded, is_single=is_single), None
    frequencies = table.read_numbers(column := [find_column(table, counts)])
    require_cells(table, column, frequencies >= 0, "is negative")
    return table.select_columns([*{*excluded, *column}], is_single=is_single), frequencies.ravel()


def find_column(table: "Table", selector: str) -> int:
    if len(columns := find_columns(table.names, selector)) > 1:
        raise InputError(f"{selector!r} must select one column.")
    return columns[0]


def find_frequency_column(table: "Table") -> list[int]:
    """Return the first column if it lists the frequencies, which would otherwise be read as part of an image."""
    if table.source.columns or len(table.names) == 1 or not _FREQUENCY_AXIS.match(table.names[0]):
        return []
    require_cells(table, [0], table.values[:1, 0] == 0, "is the first frequency, and the spectrum must start at 0")
    return [0]


def select_moments(table: "Table") -> list[int]:
    """Return the selected columns. Headings such as `m0` and `m1` select the columns and give their order."""
    orders = {j: int(match[1]) for j, name in enumerate(table.names) if (match := _MOMENT_NAME.fullmatch(name))}
    if len(orders) < 2 or table.source.columns:
        return table.select_columns()
    if missing := {*range(len(orders))} - {*orders.values()}:
        raise InputError(f"The header has no M_{min(missing)}. Add it, or list the moments from M_0 with --column.")
    return sorted(orders, key=orders.__getitem__)
