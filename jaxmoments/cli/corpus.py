"""Read the documents for `jaxmoments fit topics` as a sparse matrix of word counts."""

import io
import re
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from .files.cells import is_name, is_number
from .files.text import detect_delimiter, iter_rows, read_text
from .inputs import read_integers, read_table
from .options import InputError, Source, find_columns

MAX_MATRIX_SIDE = 10**7  # Memory is allocated for the declared shape, however few entries follow.
_PUNCTUATION = ".,;:!?¡¿\"'`()[]{}<>«»“”„‘’…*_-–—。、，"


class Corpus(NamedTuple):
    counts: Any  # A SciPy CSR array with a row for each document and a column for each word.
    words: list[str] | None
    rows: np.ndarray  # The number of each document's row in the file.


def read_corpus(source: Source) -> Corpus:
    """Return the documents in lines of text, a column of text, a table of counts or a Matrix Market file."""
    if source.is_array:
        return _read_counts(source)
    text = read_text(source, is_corpus=True)
    if source.suffix == ".mtx" or text[:14].lower() == "%%matrixmarket":
        return _read_matrix_market(text, source)
    if source.is_workbook or source.suffix in (".csv", ".tsv") or source.columns or source.delimiter:
        delimiter = detect_delimiter(text, source, is_corpus=True)
        cells = iter_rows(text, delimiter, allow_line_breaks=delimiter != "\t")
        rows = {number: row for number, row in enumerate(cells, 1) if any(row)}
        is_counts = not source.columns and _has_counts([*rows.values()][-10:])
        return _read_counts(source) if is_counts else _count_words(_select_documents(rows, source), source)
    lines = [line.strip() for line in text.split("\n")]
    if _has_counts([re.split(r"[\s,;|]+", line) for line in [x for x in lines if x and x[0] != "#"][-10:]]):
        return _read_counts(source)
    return _count_words(dict([*enumerate(lines, 1)][source.header :]), source)


def read_words(corpus: Corpus, vocabulary: Path | None) -> list[str]:
    """Return the word of each column, from the file `vocabulary`, from `corpus`, or else as the column's number."""
    width = corpus.counts.shape[1]
    if vocabulary is None:
        return corpus.words or [str(j + 1) for j in range(width)]
    words = [line.strip() for line in read_text(Source(vocabulary), is_corpus=True).split("\n") if line.strip()]
    if corpus.words or len(words) != width:
        raise InputError(f"--vocabulary lists {len(words):,} words, so the file must have as many unnamed columns.")
    return words


def _has_counts(rows: list[list[str]]) -> bool:
    """Return whether the lower half of `rows` are equally long and mostly numbers, with no text longer than a label."""
    rows = rows[len(rows) // 2 :]
    is_numeric = (2 * sum(map(is_number, row)) > max(len(row), 2) and "".join(row).count(" ") < 2 for row in rows)
    return len({*map(len, rows)}) == 1 and all(is_numeric)


def _read_counts(source: Source) -> Corpus:
    table = read_table(source)
    columns = table.select_columns()
    counts = scipy.sparse.csr_array(read_integers(table, columns).astype(np.int64))
    return Corpus(counts, [table.names[j] for j in columns] if any(table.names) else None, np.array(table.rows))


def _select_documents(rows: dict[int, list[str]], source: Source) -> dict[int, str]:
    """Return the cells below the header in `--column`, or else in the column with the most words."""
    width, last = statistics.mode([*map(len, reversed(rows.values()))] or [1]), rows.get(max(rows, default=0), [])
    selectors, header = {name.casefold() for name in source.columns or () if not is_number(name)}, 0
    for number, row in [*rows.items()][:10]:
        is_names = "".join(row) == "0" or not any(" " in cell or is_number(cell) for cell in row)
        heads_numbers = all(row) and any(is_name(a) and is_number(b) for a, b in zip(row, last, strict=False))
        is_title = len(row) != width or (not any(row[1:]) if width > 1 else number + 1 not in rows and not header)
        if len(row) == width and (selectors & {*map(str.casefold, row)} or is_names or (heads_numbers and not header)):
            header = number
        elif not is_title:
            break
    header = header if source.header is None else source.header
    documents = {number: row for number, row in rows.items() if number > header}
    if ragged := [number for number, row in documents.items() if len(row) != width]:
        raise InputError(f"Row {ragged[0]} does not have {width} cells. For a document on each line, use a .txt file.")
    longest = max(range(width), key=lambda j: sum(len(row[j].split()) for row in documents.values()))
    column, *others = find_columns(rows.get(header, [""] * width), ",".join(source.columns or [f"#{longest + 1}"]))
    if others:
        raise InputError("--column must select one column of documents.")
    source.notes.append(f"The documents are column {column + 1}.")
    return {number: row[column] for number, row in documents.items()}


def _count_words(documents: dict[int, str], source: Source) -> Corpus:
    texts = pd.Series(documents, dtype=object).str.normalize("NFC").str.lower().str.replace("’", "'")
    tokens = texts.str.split().explode().dropna().str.strip(_PUNCTUATION).loc[lambda words: words != ""]
    if tokens.empty:
        raise InputError("The file has no words.")
    (columns, words), (indices, rows) = tokens.factorize(), tokens.index.factorize()
    source.note_skipped_rows(np.setdiff1d(range(1, rows[-1]), rows))
    source.notes.append(f"Read {len(rows):,} rows of text.")
    return Corpus(scipy.sparse.csr_array((np.ones_like(columns), (indices, columns))), list(words), np.array(rows))


def _read_matrix_market(text: str, source: Source) -> Corpus:
    # SciPy reads as much of an entry as it can, so it would take 2,5 or 2 500 for 2, and 2.5 for 2 among integers.
    data = re.sub(r"(?i)\A(.*)\binteger\b", r"\1real", text).encode()
    try:
        height, width, entry_count, *_ = scipy.io.mminfo(io.BytesIO(data))
        if max(height, width) > MAX_MATRIX_SIDE or entry_count > len(data):
            raise ValueError(f"it declares {entry_count:,} entries in {height:,} rows and {width:,} columns.")
        if invalid := re.search(r"\n *+(?!%)(.*[^-+.\deE\s]|(\S++[ \t]++){3}\S).*", text):
            raise ValueError(f"{invalid[0].strip()[:40]!r} is not an entry.")
        counts: Any = scipy.sparse.csr_array(scipy.io.mmread(io.BytesIO(data), spmatrix=False))
        if (is_invalid := ~(abs(counts.data) < 2**53) | (counts.data != abs(counts.data).round())).any():
            raise ValueError(f"{counts.data[is_invalid][0]} is not a count of words.")
    except (ValueError, OverflowError) as error:
        raise InputError(f"The file cannot be read as Matrix Market: {error}") from error
    source.notes.append(f"Read {height:,} rows of {width:,} columns.")
    return Corpus(counts, None, np.arange(1, height + 1))
