"""Match the columns of a data frame to those of the data that were fitted."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

ColumnNames = tuple[Hashable, ...]

# An error lists this many names, since a vocabulary may have thousands.
_MAX_LISTED_NAMES = 10


def get_column_names(data: Any) -> ColumnNames | None:
    """Return the column names of a data frame, or None for other data."""
    names: tuple[Any, ...] = tuple(getattr(data, "columns", []))
    return names if names and all(isinstance(name, Hashable) for name in names) else None


def select_columns(data: Any, expected: ColumnNames | None) -> Any:
    """Return the `expected` columns of a data frame, in that order. Without names to match, return `data`."""
    actual = get_column_names(data)
    if expected is None or actual is None or actual == expected:
        return data
    occurrences = Counter(actual)
    missing = [name for name in expected if name not in occurrences]
    # A frame that was built from an array has only positions for names.
    if len(missing) == len(expected) and any(names == tuple(range(len(names))) for names in (actual, expected)):
        return data
    if missing:
        raise ValueError(
            f"`data` lacks the fit's columns {_format_names(missing)}, and has {_format_names(list(actual))}. "
            "Add or rename columns, or pass an array to match them by position."
        )
    repeated = [name for name, count in Counter(expected).items() if max(count, occurrences[name]) > 1]
    if repeated:
        raise ValueError(
            f"The column names {_format_names(repeated)} are not unique, so `data` cannot be matched to the fit. "
            "Rename them, or pass an array to match columns by position."
        )
    return data[list(expected)]


def _format_names(names: list[Hashable]) -> str:
    omitted = len(names) - _MAX_LISTED_NAMES
    return repr(names[:_MAX_LISTED_NAMES]) + (f" and {omitted:,} more" if omitted > 0 else "")
