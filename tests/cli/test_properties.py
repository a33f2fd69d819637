"""Any table, saved in any of the usual ways, is read back exactly. Damage to one cell is reported at that cell."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxmoments.cli.inputs import read_table
from jaxmoments.cli.options import InputError, Source

STYLES = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t| "),
        "decimal": st.sampled_from(".,"),
        "number": st.sampled_from(["{!r}", "{:.2f}", "{:.18e}", "{:+.4f}"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.sampled_from([[], [], ["Größe der Proben im Mai"], ["Counts from the second run", ""]]),
        "named": st.booleans(),
        "labeled": st.booleans(),
        "ending": st.integers(0, 2),
    }
)
# The longest go past the rows from which the layout is inferred.
SHAPES = st.tuples(st.sampled_from([3, 12, 230]), st.integers(2, 5))
SEEDS = st.integers(0, 2**32 - 1)
# Each example overwrites the one file.
quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])


def sample_table(seed, shape):
    return np.random.default_rng(seed).normal(20, 30, shape).round(2)


def format_cells(table, style):
    return [[style["number"].format(value).replace(".", style["decimal"]) for value in row] for row in table.tolist()]


def encode_table(cells, style):
    """The file's bytes, and the number of its first row of data."""
    header = [[f"größe_{j}" for j in range(len(cells[0]))]] * style["named"]
    rows = header + cells
    if style["labeled"]:
        rows = [[label, *row] for label, row in zip(["who"] * len(header) + ["Zoë"] * len(cells), rows, strict=True)]
    text, end = io.StringIO(newline=""), style["line_end"]
    text.writelines(line + end for line in style["title"])
    csv.writer(text, delimiter=style["delimiter"], quoting=style["quoting"], lineterminator=end).writerows(rows)
    content = text.getvalue().removesuffix(end) + end * style["ending"]
    return content.encode(style["encoding"]), len(style["title"]) + len(header) + 1


def read_values(content):
    (path := Path("table.csv")).write_bytes(content)
    table = read_table(Source(path))
    return table.read_observations(table.select_columns())


@quick
@given(SEEDS, SHAPES, STYLES)
def test_a_saved_table_is_read_exactly(seed, shape, style):
    table = sample_table(seed, shape)
    np.testing.assert_array_equal(read_values(encode_table(format_cells(table, style), style)[0]), table, strict=True)


@quick
@given(SEEDS, SHAPES, STYLES, st.sampled_from(["NA", "nan", "inf", "1e999", "1_0", "12x", "0x1p3", "5%"]), st.data())
def test_a_damaged_cell_is_reported_where_it_is(seed, shape, style, damage, data):
    cells = format_cells(sample_table(seed, shape), style)
    i, j = shape[0] - data.draw(st.integers(1, shape[0] - 1)), data.draw(st.integers(0, shape[1] - 1))
    cells[i][j] = damage
    content, first = encode_table(cells, style)
    with pytest.raises(InputError, match=rf"Row {first + i}, column {j + 1 + style['labeled']}\b"):
        read_values(content)
