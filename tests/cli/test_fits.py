import csv

import numpy as np
import pytest

from jaxmoments.cli.demo import FAMILIES

SAXONY = "nMales,Freq\n" + "".join(f"{boys},{families}\n" for boys, families in enumerate(FAMILIES))
# Hasselblad (1969): days with 0, 1, ..., 9 notices in The Times of the deaths of women over 80.
NOTICES = 162, 267, 271, 185, 111, 61, 27, 8, 3, 1


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--trials 12 --column nMales --counts Freq", SAXONY),
        ("--trials 12", SAXONY),
        ("--trials 12 -c 1 --counts 2", SAXONY.partition("\n")[2]),
        ("--trials 12 --counts 2", "Saxony\n" + SAXONY.partition("\n")[2]),
        (
            "--trials 12 --counts count",
            '"","x","n","Count"\n' + "".join(f'"{b + 1}",{b},12.0,{f}\n' for b, f in enumerate(FAMILIES)),
        ),
    ],
    ids=["by name", "by default", "by number", "under a title", "from R"],
)
def test_binomial(run, options, text):
    result = run.json(f"fit binomial - -k 2 {options}", text)
    np.testing.assert_allclose([result["locations"], result["weights"]], [[0.4814, 0.6164], [0.72, 0.28]], atol=5e-4)
    assert (result["log_likelihood"], result["status"]) == (pytest.approx(-12492.406, abs=1e-3), "OK")


def test_counts_none_counts_each_row_once(run):
    result = run("fit binomial - -k 1 --trials 12 -c nMales --counts none", SAXONY)
    assert "n: 13" in result.stdout
    assert "Note: Read 13 rows of column 1 ('nMales')." in result.stderr


def test_frequency_table_may_start_like_pandas_header(run):
    assert run.json("fit binomial - -k 1 --trials 2 -c 1 --counts 2", "0,1\n1,5\n2,4\n")["n"] == 10


def test_a_column_of_trials(run):
    result = run.json("fit binomial - -k 1 --trials n", "y,n\n1,20\n7,19\n4,9\n")
    assert result["locations"] == [pytest.approx(12 / 48)]


def test_poisson(run):
    text = "deaths;freq\n" + "".join(f"{deaths};{days}\n" for deaths, days in enumerate(NOTICES))
    shown = run("fit poisson - -k 2", text).stdout
    assert all(figure in shown for figure in ["1.256", "2.663", "log_likelihood: -1989.946", "status: OK"])


def test_gaussian(run):
    rng = np.random.default_rng(0)
    low, high = rng.normal(0, 1, 60), rng.normal(30, 1, 40)
    np.save("points.npy", np.concatenate([low, high]))
    result = run.json("fit gaussian points.npy -k 2")
    np.testing.assert_allclose(
        [result["locations"], result["weights"]], [[low.mean(), high.mean()], [0.6, 0.4]], atol=1e-4
    )
    assert result["sigma"] == pytest.approx(np.sqrt(0.6 * low.var() + 0.4 * high.var()), abs=1e-4)


def test_topics_keep_their_words_as_text(run, directory):
    pytest.importorskip("matplotlib")
    sport, money = "=goal+1 a[red]b a[red]b =goal+1 =goal+1\n", "$\\frac$ vote\x07s $\\frac$ $\\frac$\n"
    text = 6 * sport + 4 * money + "=goal+1 a[red]b =goal+1 a[red]b =goal+1 the\n"
    shown = run("fit topics - -k 2 --top 2 -o topics.csv --plot topics.svg", text).stdout
    assert "=goal+1 a[red]b" in shown
    assert "$\\frac$ vote\\x07s" in shown
    with (directory / "topics.csv").open() as file:
        assert {row["words"] for row in csv.DictReader(file)} == {"'=goal+1 a[red]b", "$\\frac$ vote\\x07s"}
    topics = run.json("fit topics - -k 2", text)["topics"]
    assert topics == [topics[0]] * 6 + [1 - topics[0]] * 4 + [topics[0]]


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("binomial - -k 2 --trials 11", SAXONY, "Row 14, column 1 ('nMales'): 12 is more than the number of trials"),
        ("binomial - -k 2 --trials n", "y,n\n1,2\n3,2\n", "Row 3, column 1 ('y'): 3 is more"),
        ("binomial - -k 2 --trials 9", "y,z\n1,2\n3,4\n", "Select the column of values with --column"),
        ("binomial - -k two --trials 12", SAXONY, "neither a positive integer nor auto"),
        ("poisson - -k 1", "1\n-2\n", "Row 2, column 1: -2 is negative"),
        ("poisson - -k 1 --counts w", "x,w\n1,1\n2,-1\n", "Row 3, column 2 ('w'): -1 is negative"),
        ("poisson - -k 1 -c 1", "1,5\n2,25\n", "could be one number or several"),
        ("poisson - -k 1 -c nMales", SAXONY, "Pass --counts 'Freq', or --counts none"),
        ("poisson - -k 1", "goals,n\n0,9\n1,4\n5,2\n", "Pass --counts 'n'"),
        ("gaussian - -k 1 -c size", "size,Count\n0.5,9\n1.5,4\n", "Pass --counts 'Count'"),
        ("gaussian - -k 1", SAXONY, "column 2 ('Freq') could be frequencies"),
    ],
)
def test_bad_data_are_reported_by_cell(run, line, text, message):
    assert message in run.error(f"fit {line}", text)
