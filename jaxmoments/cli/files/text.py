"""Read a file as text, and split the text into rows of cells."""

import csv
import decimal
import gzip
import io
import re
import statistics
from collections.abc import Iterator
from typing import Any

import chardet

from ..._core.extras import needs_extra
from ..options import InputError, Source
from .cells import is_number
from .table import HEAD_ROWS

# A table has too few letters to distinguish legacy code pages.
_TABLE_ENCODINGS = {"include_encodings": ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")}
_NON_DELIMITER = r"[^\t;|, ]|(?<=[^\W\d])[;|](?= ?[^\W\d])"  # This includes the bar in `drama|comedy`.
_DECIMAL_COMMAS = re.compile(r"(([^\s,]+|[-+−]?\d+(\.\d{3})*,\d[-+\deE]*)( |$))++")  # As in `Ann 0,5 1,25`.
csv.field_size_limit(2**31 - 1)


def read_text(source: Source, *, is_corpus: bool = False) -> str:
    """Return the lines of `source` above its footer. A workbook becomes tab-separated text."""
    data = gzip.decompress(source.data) if source.file.suffix.lower() == ".gz" else source.data
    text = _read_workbook(data, source, is_corpus) if source.is_workbook else _decode_text(data, source, is_corpus)
    if source.footer:
        lines = text.split("\n")
        filled = [i for i, line in enumerate(lines) if line.strip(" \t,;|")]
        source.notes.append(f"Skipped the last {source.footer} rows as the footer.")
        text = "\n".join(lines[: min(filled[-source.footer :], default=0)])
    return text if text.endswith("\n") else text + "\n"


def _decode_text(data: bytes, source: Source, is_corpus: bool) -> str:
    options: Any = {"encoding_era": chardet.EncodingEra.MODERN_WEB} if is_corpus else _TABLE_ENCODINGS
    if not (encoding := chardet.detect(data, max_bytes=len(data) + 1 if is_corpus else 2**23, **options)["encoding"]):
        raise InputError("The file is not text. An array or a workbook needs its suffix, such as .npy or .xlsx.")
    if is_corpus and not encoding.lower().startswith(("ascii", "utf")):
        source.notes.append(f"The encoding is taken as {encoding}. If words come out wrong, save the file as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def _read_workbook(data: bytes, source: Source, is_corpus: bool) -> str:
    with needs_extra("files"):
        import python_calamine as calamine
    try:  # pandas.read_excel would turn an error such as #DIV/0! into an empty cell.
        book = calamine.load_workbook(io.BytesIO(data))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except calamine.CalamineError as error:
        raise InputError(f"The file cannot be read as a workbook: {error}") from error
    heads = {name: [str(c) for row in sheet.to_python(nrows=HEAD_ROWS) for c in row] for name, sheet in sheets.items()}
    names = [name for name in heads if source.sheet or any(map(bool if is_corpus else is_number, heads[name]))]
    rows = sheets[source.select_sheet(names)].to_python(skip_empty_area=False, preserve_errors=True)
    csv.writer(file := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(map(_format_cell, r) for r in rows)
    return file.getvalue()


def _format_cell(cell: Any) -> str:
    """Return a workbook's cell as text. 1.234 becomes `1234e-3`, so that only text cells have a decimal mark."""
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))
    integer, _, fraction = f"{decimal.Decimal(repr(cell)):f}".removesuffix(".0").partition(".")
    return f"{integer}{fraction}e-{len(fraction)}" if fraction else integer


def iter_rows(text: str, delimiter: str, *, allow_line_breaks: bool = False) -> Iterator[list[str]]:
    lines = (match[0] for match in re.finditer(r".*\n", text))
    lines = (line.replace("\t", " ").strip() + "\n" for line in lines) if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            counts = [line.count(delimiter) + 1 for line in delimiter.join(row).split("\n")]
            if not allow_line_breaks and len(counts) > 1 and min(counts) >= len(row) > 1:
                raise csv.Error("a quoted cell contains whole rows")
            yield [" ".join(row)] if delimiter == " " and row[:1] == ["#"] else [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"There is a stray quotation mark at or before line {reader.line_num}: {error}.") from error


def detect_delimiter(text: str, source: Source, *, is_corpus: bool = False, min_columns: int = 1) -> str:
    """Return `--delimiter`, or else the delimiter of the rows whose punctuation is the most common."""
    if source.is_workbook or source.delimiter or (is_corpus and source.suffix == ".tsv"):
        return "\t" if source.is_workbook else source.delimiter or "\t"
    head = "\n".join(text[: 2**19].split("\n", HEAD_ROWS)[:HEAD_ROWS])
    head = re.sub("  +", " ", re.sub(r'(?<![^\s,;|])("[^"]*")+', "text0", head))  # Quoted punctuation does not count.
    lines = [line.strip(" ") for line in head.split("\n") if not line.startswith("# ")]
    rows = [line for line in lines if re.search(r"\w" if is_corpus else r"\d", line)] or [""]
    patterns = [re.sub(r"[^\t;|,]" if is_corpus else _NON_DELIMITER, "", row) for row in rows]
    pattern = statistics.mode(reversed(patterns))  # In a tie, the last row is the least likely to be a title.
    rows = [row for row, row_pattern in zip(rows, patterns, strict=True) if row_pattern == pattern]
    if pattern and set(pattern) <= {",", " "} and not is_corpus:
        if all(map(is_number, rows)):
            pattern = "" if min_columns == 1 and _is_separator_in_number(rows, lines, source) else pattern
        elif "," in pattern and source.decimal != "." and all(map(_DECIMAL_COMMAS.fullmatch, rows)):
            pattern = " " if _is_separator_in_number(rows, lines, source) else pattern
    return next((mark for mark in "\t;|, " if mark in pattern), "\x01")  # Parsers need one even for a single column.


def _is_separator_in_number(rows: list[str], lines: list[str], source: Source) -> bool:
    """Return whether the comma in `rows` such as `1,5`, or the space in `1 234`, is part of a number."""
    start, separator = lines.index(rows[0]), "," if "," in rows[0] else " "
    header = lines[start - 1] if start else ""
    if re.search(r"(?<!\d),(?! )|,(?![ \d])", "".join([*filter(None, lines[:start])][-1:])):  # A header such as `x,y`.
        return False
    if (source.decimal and separator == ",") or re.search(r"\d [-+\d.]+,\d|,\d+ [-+]?\d+(,|$)", rows[0]):
        return True
    if rows[0] == ",0" or len(rows) == 1 or "".join(re.split("[, ]", row)[0] for row in rows[:5]) in ("01234", "12345"):
        return False
    is_proven = any(is_number(line) and (separator not in line or re.search(r",0\d", line)) for line in lines)
    if is_proven or (header and header.count(" ") <= rows[0].count(" ")):
        return is_proven or separator == "," or " " not in header
    raise InputError(
        f"{rows[0][:40]!r} could be one number or several. Pass --delimiter '{separator}' to split it at "
        + ("the comma, or else --decimal with its decimal mark." if separator == "," else "the space, or else ';'.")
    )
