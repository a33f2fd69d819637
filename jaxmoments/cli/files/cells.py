"""Classify cells, and parse numbers with a point or a comma as the decimal mark."""

import math
import re
from collections.abc import Collection, Iterable

MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "<na>", "#n/a"}
AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # The mark could separate thousands.
_DECIMAL_IN_TEXT = re.compile(r"(?<![\w.:])\d+[.,]\d+(?![\d.])")  # As in `5.3 mg/l`, but not in a date or a time.
_GROUPED = r"(?!.*[eE])[1-9]\d?\d?(?P<group>[{} '’\xa0\u2009\u202f])\d\d\d((?P=group)\d\d\d)*"
_NUMBER = r"[-+]?(?=[{0}]?\d)(\d*|{1})([{0}]\d*)?([eE][-+]?\d+)?"
_PATTERNS = {mark: re.compile(_NUMBER.format(mark, _GROUPED.format(other))) for mark, other in (".,", ",.")}
# A number with a unit, a currency or a typo; an infinity; or a spreadsheet's error code.
_INVALID_NUMBER = re.compile(r"(?i)[^\w#]*\d[\d.,]* ?([^\W\d]{1,3}|\W)|[^\w#]+[\d.,]+|-?inf(inity)?|#[A-Z/0]+[!?]|##+")


def parse_number(cell: str, mark: str) -> float:
    """Return the number in `cell` for the decimal `mark`, or NaN. Thousands may be grouped."""
    match = _PATTERNS[mark].fullmatch(cell := cell.replace("−", "-"))
    return float(cell.replace(match["group"] or " ", "").replace(mark, ".")) if match else math.nan


def is_number(cell: str) -> bool:
    return cell.isdecimal() or any(not math.isnan(parse_number(cell, mark)) for mark in ".,")


def is_label(cell: str) -> bool:
    return not (is_number(cell) or cell.casefold() in MISSING or _INVALID_NUMBER.fullmatch(cell))


def is_label_column(column: Collection[object]) -> bool:
    """Return whether `column` holds words or dates, unlike a single cell, which may be a mistyped number."""
    cells = [cell for cell in {str(cell).strip() for cell in column} if cell.casefold() not in MISSING]
    return len(column) > 1 and all(map(is_label, cells)) and not all(map(_DECIMAL_IN_TEXT.search, cells))


def is_name(cell: str) -> bool:
    """Return whether `cell` is a label that can be a heading or a title, unlike a date or `1.2.3`."""
    return is_label(cell) and bool(re.search(r"^(?![^\w#]*\d)|[^\W\d]{4}", cell))


def find_decimal_marks(cells: Iterable[str]) -> list[str]:
    """Return the decimal marks that `cells` prove: `0,5` proves the comma, and `1,234` proves none."""
    proofs = [cell for cell in cells if ("." in cell or "," in cell) and not AMBIGUOUS_NUMBER.fullmatch(cell)]
    return [mark for mark in ".," if any(not math.isnan(parse_number(cell, mark)) for cell in proofs)]


def parse_cells(cells: list[object], mark: str | None, explicit_mark: str | None) -> list[float]:
    """Return the values of `cells`, with NaN for an invalid one. Only an `explicit_mark` reads `1,234` as thousands."""
    texts = {cell: str(cell).strip() for cell in cells if not isinstance(cell, float)}
    mark = mark or next(iter(find_decimal_marks(texts.values())), None)
    ambiguous = {t for t in texts.values() if not explicit_mark and AMBIGUOUS_NUMBER.fullmatch(t) and t[-4] != mark}
    values = {cell: math.nan if text in ambiguous else parse_number(text, mark or ".") for cell, text in texts.items()}
    return [cell if isinstance(cell, float) else values[cell] for cell in cells]


def describe_invalid_cell(cell: object) -> str:
    if (text := str(cell).strip()).casefold() in MISSING:
        reason = f"{text!r} is a missing value" if isinstance(cell, str) else "the cell is empty"
        return f"{reason}. Enter a value, or delete the row."
    if AMBIGUOUS_NUMBER.fullmatch(text):
        return f"{text!r} could be " + " or ".join(f"{parse_number(text, m):g} (pass --decimal {m})" for m in ".,")
    return f"{text[:40]!r} is not a finite number{' with the decimal mark of the other cells' * is_number(text)}."
