"""The reader, which needs no JAX. Each file either gives the table below or a message that names the cause."""

import datetime
import gzip
import io
import re

import numpy as np
import pytest

from jaxmoments.cli.files import table as table_module
from jaxmoments.cli.inputs import read_table
from jaxmoments.cli.options import InputError, Source

TABLE = [[0.5, 1033.0], [-2.25, 24.0], [10.0, 7.0]]
CLEAN = "size,count\n0.5,1033\n-2.25,24\n10,7\n"
BARE = CLEAN.partition("\n")[2]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def read_values(path, *columns, **options):
    table = read_table(Source(path, **{"columns": list(columns)} | options))
    return table.read_observations(table.select_columns()).tolist()


def format_savetxt(**options):
    np.savetxt(text := io.StringIO(), TABLE, **options)
    return text.getvalue()


def to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


WITH_NAMES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  size  count\n   0.5   1033\n -2.25     24\n    10 \t    7  \n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": to_decimal_commas(CLEAN),
    "decimal commas and tabs": to_decimal_commas(CLEAN).replace(";", "\t"),
    "quoted decimal commas": 'size,count\n"0,5",1033\n"-2,25",24\n10,7\n',
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": ("Größe und Häufigkeit – 1889\n" + to_decimal_commas(CLEAN).replace("1033", "1\xa0033")).encode(
        "cp1252"
    ),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,\n"),
    "title": "Boys in Saxony, 1889\n" + CLEAN,
    "padded title": "Saxony,\n,\n" + CLEAN,
    "title of two words": "Saxon families\n" + CLEAN.replace(",", " "),
    "heading of a group": "Values,\n" + CLEAN,
    "export details": "Exported by,A B\nYear,1889\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + to_decimal_commas(CLEAN),
    "letter case": CLEAN.replace("size,count", " SIZE ,Count"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "one trailing comma": CLEAN.replace("24", "24,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "thousands beside a decimal": CLEAN.replace("1033", '"1,033.0"'),
    "savetxt": format_savetxt(header="size count", footer="the end"),
    "savetxt with commas": format_savetxt(header="Made in 1889\nsize,count", delimiter=","),
    "savetxt with commas and a spaced header": format_savetxt(header="size count", delimiter=","),
    "R's write.csv": '"","size","count"\n"1",0.5,1033\n"2",-2.25,24\n"3",10,7\n',
    "R's write.table": '"size" "count"\n"1" 0.5 1033\n"2" -2.25 24\n"3" 10 7\n',
    "R's write.table with commas": '"size","count"\n1,0.5,1033\n2,-2.25,24\n3,10,7\n',
    "R's write.table with decimal commas": '"size" "count"\n"1" 0,5 1033\n"2" -2,25 24\n"3" 10 7\n',
    "R's write.table of filtered rows": '"size" "count" "kind"\n"9" 0.5 1033 "a"\n"4" -2.25 24 "b"\n"17" 10 7 "a"\n',
    "R's write.table of a time series": '"size";"count"\n"1990.5";0,5;1033\n"1991";-2,25;24\n"1991.5";10;7\n',
    "R's write.table without quotes": "size\tcount\n8\t0.5\t1033\n3\t-2.25\t24\n5\t10\t7\n",
    "identifiers with the delimiter": 'size;count;plot\n0.5;1033;"7;12"\n-2.25;24;"7;13"\n10;7;"8;12"\n',
    "pandas' index of two levels": ",,size,count\n4,0,0.5,1033\n4,1,-2.25,24\n9,0,10,7\n",
    "indented comment": CLEAN.replace("24\n", "24\n  # checked\n"),
    "comment quoted by a spreadsheet": CLEAN.replace("24\n", '24\n"# checked, twice",\n'),
    "pandas' index": ",size,count\n0,0.5,1033\n1,-2.25,24\n2,10,7\n",
    "labels": 'who,size,count,note\n"A, B",0.5,1033,\nC,-2.25,24,"two\nlines"\nD,10,7,\n',
}
WITHOUT_NAMES = {
    "no header": BARE,
    "no header, with a byte-order mark": BARE.encode("utf-8-sig"),
    "no header, with decimal commas": to_decimal_commas(BARE),
    "a title and no header": "Boys in Saxony\n" + BARE,
    "a title and quoted cells": re.sub(r"[^,\n]+", r'"\g<0>"', "Boys in Saxony\n" + BARE),
    "savetxt": format_savetxt(),
    "pandas' numbered columns": ",0,1\n0,0.5,1033\n1,-2.25,24\n2,10,7\n",
}


@pytest.mark.parametrize("form", WITH_NAMES)
def test_forms_with_names(save, form):
    path = save(WITH_NAMES[form])
    assert read_values(path) == read_values(path, "size", "count") == TABLE


@pytest.mark.parametrize("form", WITHOUT_NAMES)
def test_forms_without_names(save, form):
    assert read_values(save(WITHOUT_NAMES[form])) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("size,count\n", "no rows of numbers"),
        (b"\x7fELF\x02\x01\x01" + bytes(200), "not text"),
        (CLEAN.replace("24", "2x4"), r"Row 3, column 2 \('count'\): '2x4' is not a finite number"),
        ("A title\n\n" + CLEAN.replace("24", "NA"), "Row 5, column 2 .*'NA' is a missing value"),
        (CLEAN.replace("24", ""), "Row 3, column 2 .*empty"),
        (CLEAN.replace("24", "nan"), "Row 3, column 2 .*missing"),
        (CLEAN.replace("24", "1e999"), "Row 3, column 2 .*not a finite number"),
        (CLEAN.replace("24", "2_4"), "Row 3, column 2 .*not a finite number"),
        (CLEAN.replace("-2.25", "2024-03-01"), "Row 3, column 1 .*not a finite number"),
        (CLEAN.replace("0.5", "#N/A"), "Row 2, column 1 .*missing"),
        (CLEAN.replace("0.5", "oops"), "Row 2, column 1 .*'oops'"),
        (CLEAN.replace("0.5,1033", "NA,NA"), "Row 2, column 1 .*missing"),
        (BARE.replace("0.5", "O.5"), "Row 1 has a name.*--header 0"),
        ("12O\n13\n14\n", "Row 1, column 1: '12O'"),
        ("size\noops\n13\n14\n", "Rows 1 and 2 could both be the header"),
        (CLEAN.replace("count\n", "count\ncm,people\n"), "Rows 1 and 2 could both be the header"),
        ("0,1\n" + BARE, "Row 1 counts up from 0"),
        ("0\n0.5\n1.5\n", "Row 1 counts up from 0"),
        ("1,2,3\n0.5,1.5,2\n4,5,6.5\n", "Row 1 has no decimals"),
        (",400,410\na,1,2\nb,3,4\n", "Row 1 has an empty first cell"),
        ("X,size\n1,0.5\n2,0.25\n3,9\n", "column 1.* could be a row index"),
        (CLEAN.replace("-2.25,24", "-2.25"), "Row 3 has 1 cells, expected 2"),
        (CLEAN.replace("24", "24,5"), "Row 3 has 3 cells, expected 2"),
        ("size,count\n0,5,1033\n0,25,24\n", "Row 1 has 2 names for 3 columns"),
        (CLEAN + "Source: Geissler\n", "Row 5 has 1 cells"),
        ("who,size\nA,1\nB,2\nTotal,3\n", "Row 4, column 1 .*summary"),
        ("size\n1\n2\n3\n4\n5.5\n15.5\n", "Row 7 is the total"),
        ("size\n" + 10 * "2\n" + "20\n", "Row 12 is the total"),
        ("deaths,days\n0,162\n1,267\n2,271\n", "column 1.* could be a row index"),
        ("".join(f"{year},0.5\n" for year in range(1851, 1860)), "column 1.* could be a row index"),
        (CLEAN + "\n" + CLEAN.replace("count", "people"), "Row 6, column 1"),
        ("a,b,,c\n1.5,2,,3\n4,5,,6\n", "Row 2, column 3: the cell is empty"),
        (CLEAN.replace("24", '"24'), "quotation mark"),
        (CLEAN.replace("1033", '"1,033"'), r"Row 2, column 2 .*could be 1033 \(pass --decimal \.\) or 1.033"),
        ("size;count\n1;1.033\n2;24\n", "Row 2, column 2 .*could be 1.033 .* or 1033"),
        (to_decimal_commas(CLEAN).replace("1033", "1.033"), "Row 2, column 2 .*could be"),
        (to_decimal_commas(CLEAN).replace("-2,25", "-2.25"), "column 1 .*decimal mark"),
        ("1,5\n2,25\n", "'1,5' could be one number or several"),
        ("Boys in Saxony, 1889\n1,5\n2,25\n", "'1,5' could be one number or several"),
        ("1,234\n12,345\n", "could be one number or several"),
        ("1 234\n12 345\n", "could be one number or several"),
        ("Death notices\n0,162\n1,267\n2,271\n", "could be one number or several"),
        ("size\n9,172\n19,350\n", "Row 2, column 1 .*could be 9172"),
        ("size\n1,5\nNA\n2,25\n", "Row 3, column 1 .*missing"),
        ("size,count\n1,5\n2\n3,4\n", "Row 3 has 1 cells, expected 2"),
        ("Lengths, second run\n\n12,93\n27,91\n", "'12,93' could be one number or several"),
        ("Ann 0,42\nBo 1,02\nCy 0,05\n", "could be one number or several"),
        (BARE.replace("0.5,", "0.5:"), "Row 1 has 1 cells"),
        ('1,2.5,"\n3,4.5,"\n5,6.5,x\n', "quotation mark at or before line 2"),
        ("Run;3\nYear;1889\n\nwho;size\nA;4\nB;7\n", "Row 4, column 2: 'size'"),
        ("who,size\nA,1\nSubtotal,1\n" + 6 * "B,2\n", "Row 3, column 1 .*summary. Delete the row"),
        ("who,size\nGrand total:,9.5\nA,4\nB,5.5\n", "Row 2, column 1 .*summary"),
        ("size,what\n1.5,a\n2.5,b\n0.7,St. Dev.\n2.5,MAX\n", "Row 4, column 2 .*summary.*--footer"),
        ("site,day,size\nRiver bank,2021-03-01,\nRiver bank,2021-03-02,5.5\n", "Row 2, column 3 .*empty"),
        ("size,price\n0.5,$3.50\n1.5,$4.00\n", "Row 2, column 2 .*not a finite number"),
        ("size,rate\n0.5,3%\n1.5,4.5%\n", "Row 2, column 2 .*not a finite number"),
        ("size,dose\n0.5,3.5 mg/l\n1.5,4.25 mg/l\n", "Row 2, column 2 .*not a finite number"),
        ("size,price\n0.5,EUR 3.50\n1.5,EUR 4.00\n", "Row 2, column 2 .*not a finite number"),
        ("who,size\nA,1.5\nWest Total,1.5\nB,2\n", "Row 3, column 1 .*summary"),
        ("who,size\nA,1.5\nB,2\nTotal weight,9\n", "Row 4, column 1 .*summary"),
        ("who,size\nA,1.5\nB,2\nVariance,0.125\n", "Row 4, column 1 .*summary"),
        ("size\n9.172\n19.350\n", r"could be 9.172 \(pass --decimal \.\) or 9172"),
        ("a b c\n1.5 2 3\n2.5 4\n3.5 6 7\n", "Row 3 has 2 cells, expected 3"),
        ("Year;1889\n\nA;4\nB;7\n", "Row 1 is followed by an empty row"),
        ("1 0.5 O.34 0.26\n", "Row 1, column 3"),
    ],
)
def test_invalid_or_ambiguous_file_raises(save, text, message):
    with pytest.raises(InputError, match=message):
        read_values(save(text))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1\n" + BARE, {"header": 1}, TABLE),
        ("0,1\n" + BARE, {"header": 0}, [[0, 1], *TABLE]),
        ("Saxony\n" + BARE, {"header": 0}, TABLE),
        (CLEAN.replace("\n", ",\n"), {"columns": ["1-"]}, TABLE),
        ("who,size\nMax,1.5\nBo,2\nSource: Geissler\n", {"footer": 1}, [[1.5], [2]]),
        ("size\n1\n2\n3\n4\n5.5\n15.5\nThe end\n", {"footer": 1}, [[1], [2], [3], [4], [5.5], [15.5]]),
        ("a,b\n" + CLEAN, {"header": 2}, TABLE),
        ("size\n1,5\n2\n", {"delimiter": ";"}, [[1.5], [2]]),
        ("1,5\n7,25\n", {"delimiter": ","}, [[1, 5], [7, 25]]),
        ("0,5 1,25\n0,75 2,5\n", {"delimiter": " "}, [[0.5, 1.25], [0.75, 2.5]]),
        (CLEAN.replace("1033", '"1,033"'), {"decimal": "."}, TABLE),
        (to_decimal_commas(CLEAN).replace("1033", "1.033"), {"decimal": ","}, TABLE),
        ("1,5\n7,25\n", {"columns": ["2"]}, [[5], [25]]),
        ("1,5\n7,25\n", {"decimal": ","}, [[1.5], [7.25]]),
        ("Saxony\nboys\n3\n5\n", {"columns": ["Boys"]}, [[3], [5]]),
    ],
)
def test_option_resolves_ambiguity(save, text, options, expected):
    assert read_values(save(text), **options) == expected


SAMPLE = np.random.default_rng(0).normal(5, 2, (20, 10)).round(2)
COUNTS = np.random.default_rng(0).poisson(9, (20, 5))
KEPT = np.cumsum(COUNTS[:, :1], 0)
SHUFFLED = np.random.default_rng(0).permutation(20)[:, None]


def format_rows(*tables, delimiter=","):
    return "".join(delimiter.join(f"{x:g}" for x in row) + "\n" for table in tables for row in np.atleast_2d(table))


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        (format_rows([1, 2, 3, 4, 5], COUNTS), "Row 1 is evenly spaced", {"header": 1}, COUNTS),
        (format_rows([0, 0.25, 0.5, 0.75, 1], COUNTS), "Row 1 is evenly spaced", {"header": 1}, COUNTS),
        (format_rows([400, 450, 500], COUNTS[:, :3]), "Row 1 exceeds all", {"header": 1}, COUNTS[:, :3]),
        (format_rows(np.geomspace(1, 9, 10), SAMPLE), "Row 1 rises throughout", {"header": 1}, SAMPLE),
        (format_rows([2019, 2024], SAMPLE[:, :2]), "Row 1 has no decimals", {"header": 1}, SAMPLE[:, :2]),
        (format_rows([2019, 2020, 2024], 999 * COUNTS[:, :3]), "holds years", {"header": 1}, 999 * COUNTS[:, :3]),
        (format_rows([532, 445, 780], SAMPLE[:, :3]), "has no decimals", {"header": 1}, SAMPLE[:, :3]),
        (format_rows([532], SAMPLE[:, :1]), "has no decimals", {"header": 0}, [[532], *SAMPLE[:, :1]]),
        (
            format_rows(np.c_[[812, 7, 333], SAMPLE[:3]]),
            "column 1 could be a row index",
            {"columns": ["2-"]},
            SAMPLE[:3],
        ),
        (format_rows([2.5], COUNTS[:, :1]), "Row 1 has decimals", {"header": 1}, COUNTS[:, :1]),
        (
            "day,9,4\n2024-03-01,5,7\n2024-03-02,6,2\n2024-03-03,8,8\n",
            "Row 1 has a name",
            {"header": 1},
            [[5, 7], [6, 2], [8, 8]],
        ),
        (
            "size,sales\n0.5,20190412\n1.5,19871103\n",
            "column 2 .*could be dates.*--column",
            {"columns": ["1-"]},
            [[0.5, 20190412], [1.5, 19871103]],
        ),
        (format_rows(np.c_[[8, 0, 13, 5, 2], COUNTS[:5]]), "could be a row index", {"columns": ["2-"]}, COUNTS[:5]),
        (format_rows([0], KEPT), "Row 1 counts up from 0", {"header": 1}, KEPT),
        (format_rows(np.hstack([KEPT, SAMPLE])), "column 1 could be a row index", {"columns": ["2-"]}, SAMPLE),
        (format_rows(np.hstack([KEPT, COUNTS])), "column 1 could be a row index", {"columns": ["2-"]}, COUNTS),
        (format_rows(np.hstack([SHUFFLED, SAMPLE])), "column 1 could be a row index", {"columns": ["2-"]}, SAMPLE),
        (format_rows(SAMPLE, SAMPLE.mean(0).round(2)), "Row 21 is the mean .*--footer", {"footer": 1}, SAMPLE),
        (format_rows(SAMPLE[:, :1], [SAMPLE[:, 0].mean()]), "Row 21 is the mean", {"footer": 1}, SAMPLE[:, :1]),
        (format_rows(SAMPLE, SAMPLE.mean(0), SAMPLE.std(0)), "Row 21 is the mean .*--footer", {"footer": 2}, SAMPLE),
        (format_rows(SAMPLE.round(1), SAMPLE.sum(0).round(1)), "Row 21 is the total", {"footer": 1}, SAMPLE.round(1)),
        (format_rows(COUNTS, COUNTS.sum(0)), "--footer 0 if it is data", {"footer": 0}, [*COUNTS, COUNTS.sum(0)]),
        (format_rows(np.c_[SAMPLE, SAMPLE.sum(1)]), "Column 11 is the total", {"columns": ["1-10"]}, SAMPLE),
        (CLEAN + "Source: Geissler\n", "--footer", {"footer": 1}, TABLE),
        ("a\tb\n7\t670\n5\t1.033\n", "could be 1.033 .* or 1033", {"decimal": ","}, [[7, 670], [5, 1033]]),
        ("a;b\n7;670\n5;1,033\n", "could be 1033 .* or 1.033", {"decimal": "."}, [[7, 670], [5, 1033]]),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_ambiguous_row_or_column_needs_option(save, text, message, options, expected):
    with pytest.raises(InputError, match=message):
        read_values(save(text))
    np.testing.assert_array_equal(read_values(save(text), **options), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_rows(COUNTS), COUNTS.tolist()),
        (format_rows(np.sort(SAMPLE, 0)), np.sort(SAMPLE, 0).tolist()),
        (format_rows(np.sort(SAMPLE, 1)), np.sort(SAMPLE, 1).tolist()),
        (format_rows(SAMPLE[[0] * 9]), SAMPLE[[0] * 9].tolist()),
        (
            format_rows(np.eye(12)[[3, 1, 7, 2, 2, 5]], np.zeros(12)),
            [*np.eye(12)[[3, 1, 7, 2, 2, 5]].tolist(), [0] * 12],
        ),
        ("age,size\n" + format_rows(np.c_[KEPT, SAMPLE[:, 0]]), np.c_[KEPT, SAMPLE[:, 0]].tolist()),
        ("a,b\n79,3.333\n54,1.800\n", [[79, 3.333], [54, 1.8]]),
        ("Lengths, in mm\nAnn\t2,58\nBo\t-2,93\n", [[2.58], [-2.93]]),
        ("Ann 3,5 2,25\nBo 1,5 4\n", [[3.5, 2.25], [1.5, 4]]),
        (
            "0.26,0.34,0.5,1\n0.25,0.31,0.45,1\n0.34,0.44,0.61,1\n",
            [[0.26, 0.34, 0.5, 1], [0.25, 0.31, 0.45, 1], [0.34, 0.44, 0.61, 1]],
        ),
        ("run,size\nRun 1,42\nRun 2,17\n", [[42], [17]]),
        ("waiting time\n79\n54\n", [[79], [54]]),
        ("Sample 1\n79\n54\n", [[79], [54]]),
        ("Messung vom 3. Mai, Labor 2\r\n\r\nWert\r\n1,5\r\n2,25\r\n".encode("utf-8-sig"), [[1.5], [2.25]]),
        ("1,5\n2\n3,25\n", [[1.5], [2], [3.25]]),
        ("Length, mm\n1,5\n3,05\n", [[1.5], [3.05]]),
        ("x,y\n1,5\n3,5\n", [[1, 5], [3, 5]]),
        ("1,5\n3,05\n", [[1.5], [3.05]]),
        ("0,5 1,25\n0,75 2,5\n", [[0.5, 1.25], [0.75, 2.5]]),
        ("x;y\n1,234;2,345\n3,456;1,111\n", [[1.234, 2.345], [3.456, 1.111]]),
        ("100,200,300\n", [[100, 200, 300]]),
        ("Moments\n1,2,5,14\n", [[1, 2, 5, 14]]),
        ('"m0" "m1"\n"1" 1 0.5\n', [[1, 0.5]]),
        ("0,1,2\n1,0.5,0.3\n", [[1, 0.5, 0.3]]),
        (",400,410\n0,0.5,3\n1,1.5,4\n", [[0.5, 3], [1.5, 4]]),
        ("0,1.5\n1,0.5\n2,0.3\n", [[1.5], [0.5], [0.3]]),
        ("X,size\n1,0.5\n2,2\n3,9\n4,1\n5,7\n", [[0.5], [2], [9], [1], [7]]),
        ("day,size\n2024-03-01,5\n02.03.2024,6\n", [[5], [6]]),
        ("1,0.5\n1,0.25\n1,0.75\n", [[1, 0.5], [1, 0.25], [1, 0.75]]),
        ("x;y\n1,234e-05;2,5\n0,25;3\n", [[1.234e-5, 2.5], [0.25, 3]]),
        ("0\n3\n1\n", [[0], [3], [1]]),
        ("age height\n31 172\n45 168\n", [[31, 172], [45, 168]]),
        ("height\n1 172\n45 168\n", [[1172], [45168]]),
        ("Moments of two\n1 0.5 0.34 0.26\n", [[1, 0.5, 0.34, 0.26]]),
        ("score,genre\n1.5,drama|war\n2.5,comedy|war\n", [[1.5], [2.5]]),
        (",0\n0,12\n1,7\n2,30\n", [[12], [7], [30]]),
        ("index,size\n1.33,5\n1.52,6\n", [[1.33, 5], [1.52, 6]]),
        ("goal,none,id,vote,2024\n1,0,0,2,1\n3,1,0,0,0\n", [[1, 0, 0, 2, 1], [3, 1, 0, 0, 0]]),
    ],
)
def test_a_plain_file_needs_no_option(save, text, expected):
    assert read_values(save(text)) == expected


@pytest.mark.parametrize(
    "spelling", ["%d %b %Y", "%d.%m.%Y", "%m/%d/%y", "%B %d, %Y", "%Y%m%d", "%Y-%m", "%d-%b", "%H:%M"]
)
def test_dates_label_the_rows(save, spelling):
    dates = [datetime.datetime(2022, 7, day, 9, day).strftime(spelling) for day in (4, 5, 19)]
    text = "Date;size\n" + "".join(f"{date};{size}\n" for date, size in zip(dates, ["0.5", "2", "7.25"], strict=True))
    assert read_values(save(text)) == [[0.5], [2], [7.25]]


def test_summary_is_detected_in_unselected_columns(save):
    table = np.c_[SAMPLE[:, :2], np.arange(20) % 7 == 0]
    path = save("a,b,events\n" + format_rows(table, table.sum(0)))
    with pytest.raises(InputError, match="Row 22 is the total"):
        read_values(path, "events")
    assert read_values(path, "events", footer=1) == table[:, 2:].tolist()


@pytest.mark.parametrize("number_format", ["%.18e", "%.45f"])
def test_small_values_are_read_exactly(save, number_format):
    table = 1.6e-19 * np.r_[SAMPLE[:, :2], [SAMPLE[:, :2].mean(0) + 0.01]]
    np.savetxt(text := io.StringIO(), table, number_format)
    assert read_values(save(text.getvalue())) == table.tolist()


def test_gzip_file_is_decompressed(save):
    assert read_values(save(gzip.compress(to_decimal_commas(CLEAN).encode("utf-16")), "table.csv.gz")) == TABLE


def test_notes_state_what_was_read_and_skipped(save):
    table = read_table(source := Source(save("A long title\n,size\n0,1.5\n\n# 1,9\n2,3\n")))
    assert table.read_numbers(table.select_columns()).tolist() == [[1.5], [3]]
    assert source.notes == [
        "Rows skipped as a title, header, comment or empty: 1, 2, 4, 5.",
        "Read 2 rows of column 2 ('size').",
    ]


def test_columns_go_by_name_number_or_range(save):
    path = save("a,B c,x,X,3\n1,2,3,4,5\n")
    for selector, values in {
        "A": [1],
        "b_C": [2],
        "X": [4],
        "2": [2],
        "#3": [3],
        "4-": [4, 5],
        "1-2,x": [1, 2, 3],
    }.items():
        assert read_values(path, selector, header=1) == [values]
    for selector, message in {
        "d": "no column 'd'.* 1 'a'",
        "6": "no column",
        "3": "'#5'",
        "a,1": "twice",
    }.items():
        with pytest.raises(InputError, match=message):
            read_values(path, selector, header=1)


def test_cells_outside_the_chosen_columns_may_hold_anything(save):
    assert read_values(save("day,size,count\n2024-03-01,NA,5\n2024-03-02,?,6\n2024-03-03,1,7\n"), "count") == [
        [5],
        [6],
        [7],
    ]


def test_invalid_cell_after_the_head_raises(save):
    values = np.arange(100_000) / 8
    text = "".join(f"{value};1\n" for value in values).replace(".", ",")
    assert read_values(save(text), "1") == values[:, None].tolist()
    with pytest.raises(InputError, match="Row 100001, column 2"):
        read_values(save(text + "1;é\n"))


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("7,8.5\n\n\n", [[7, 8.5]]),
        ("\n7,8.5", [[7, 8.5]]),
        ("# the end\n", []),
        ('"7","8.5"\n', [[7, 8.5]]),
        ("\n\n7,x\n", "Row 304, column 2"),
        ("7,8,9\n", "2 fields in line 302, saw 3"),
        ("Total,\n", "Row 302, column 1 .*summary"),
    ],
)
def test_irregular_row_after_the_head(save, ending, outcome):
    table = np.resize(SAMPLE, (300, 2))
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            read_values(save("a,b\n" + format_rows(table) + ending))
    else:
        assert read_values(save("a,b\n" + format_rows(table) + ending)) == table.tolist() + outcome


def test_a_long_table_with_labels(save):
    table = np.resize(SAMPLE, (300, 1))
    text = "who,size\n" + "".join(f'"Zoë",{line}' for line in format_rows(table).splitlines(keepends=True))
    assert read_values(save(text)) == read_values(save(text + "# Bo,5\n")) == table.tolist()
    with pytest.raises(InputError, match=r"Row 2, column 1 .*'Zoë' is not a finite number"):
        read_values(save(text), "who")
    with pytest.raises(InputError, match=r"Row 302, column 1 .*summary"):
        read_values(save(text + "Median:,5\n"))


def test_decimal_mark_after_the_head_is_ambiguous(save):
    with pytest.raises(InputError, match=r"Row 301, column 1: '1\.033' could be"):
        read_values(save(300 * "670\t5\n" + "1.033\t5\n"))


def test_arrays_in_the_other_byte_order_and_arrays_saved_end_to_end(tmp_path):
    with (path := tmp_path / "table.npy").open("wb", buffering=0) as file:
        np.save(file, np.array(TABLE, np.dtype(float).newbyteorder()))
        assert read_table(Source(path)).read_numbers([0, 1]).dtype.isnative
        assert read_values(path) == TABLE
        np.save(file, TABLE)
    with pytest.raises(InputError, match="More data follow"):
        read_values(path)


def test_a_large_array_stays_in_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "_STREAMING_BYTES", 0)
    np.save(path := tmp_path / "table.npy", TABLE)
    table = read_table(Source(path))
    values = table.read_observations(table.select_columns())
    assert isinstance(values, np.memmap)
    assert values.tolist() == TABLE
    np.savez(path := tmp_path / "tables.npz", first=[1, 2], second=TABLE)
    assert read_values(path, sheet="second") == TABLE


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [np.nan, 4]]), "Row 2, column 1"),
        (np.array([{}, 1], object), "Python objects"),
        (np.array([1j]), "real numbers"),
        (np.zeros((2, 2, 2)), "at most 2 axes"),
    ],
)
def test_bad_arrays(tmp_path, array, message):
    np.save(path := tmp_path / "table.npy", array)
    with pytest.raises(InputError, match=message):
        read_values(path)


def test_workbooks(tmp_path, save):
    pytest.importorskip("python_calamine")
    openpyxl, path = pytest.importorskip("openpyxl"), tmp_path / "book.XLSX"
    book = openpyxl.Workbook()
    for row in ["A long title"], [], [None, "Size", "Count"], *([None, *row] for row in TABLE):
        book.active.append(row)
    book.create_sheet("Blank")
    book.create_sheet("Read me", 0).append(["Counted in 1889"])
    book.save(path)
    assert read_values(path) == read_values(path, "2", "count") == read_values(path, decimal=",") == TABLE

    other = book.create_sheet("Other")
    for row in ["a", "b", "c"], [1, 2, 3], [datetime.date(2024, 3, 1), "#DIV/0!", True]:
        other.append(row)
    book.save(path)
    assert read_values(path, sheet="sheet") == TABLE
    with pytest.raises(InputError, match="--sheet with one of 'Sheet', 'Other'"):
        read_values(path)
    for column, message in {"a": "2024-03-01", "b": r"Row 3, column 2 \('b'\): '#DIV/0!'", "c": "'True'"}.items():
        with pytest.raises(InputError, match=message):
            read_values(path, column, sheet="Other")
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_values(save(CLEAN, "text.xlsx"))


def test_only_text_cells_of_a_workbook_have_an_ambiguous_mark(tmp_path):
    pytest.importorskip("python_calamine")
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "book.xlsx"
    for row in ["size", "count"], [1.234, "2.450"], [0.1 + 0.7, 310], [670, "1.007"]:
        book.active.append(row)
    book.save(path)
    assert read_values(path, "size") == [[1.234], [0.1 + 0.7], [670]]
    assert read_values(path, decimal=",") == [[1.234, 2450], [0.1 + 0.7, 310], [670, 1007]]
    with pytest.raises(InputError, match=r"Row 2, column 2 .*--decimal"):
        read_values(path)
