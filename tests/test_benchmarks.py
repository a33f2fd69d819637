import json

from benchmarks.__main__ import main
from benchmarks.harness import Row
from benchmarks.page import page, update_page


def test_a_case_writes_its_figures(tmp_path, capsys):
    path = tmp_path / "figures.json"
    main(["--case", "line-accuracy", "--k", "2", "--size", "500", "--json", str(path)])
    rows = json.loads(path.read_text())["cases"]["line-accuracy"]
    assert len(rows) == 3
    assert all(0.1 < row["noise 1e-3"] < 2 for row in rows)
    assert "prony / Wheeler" in capsys.readouterr().out


def test_misses():
    row = Row(
        {"speed": 1.9, "error": float("nan"), "size": 3}, {"speed": (">=", 2), "error": ("<=", 1), "size": ("<=", 3)}
    )
    assert row.misses() == ["speed", "error"]


def test_update_page_replaces_only_given_section():
    def measure_speed():
        """The method."""

    def create_result(name, speed):
        return name, measure_speed, [Row({"speed": speed}, {"speed": (">=", 2)})]

    machine = {"cores": 2, "processor": "first", "python": "3.11", "jax": "0.10"}
    text = page(machine, 1, [create_result("a", 1.5), create_result("b", 3.5)])
    assert "Cases with a miss: [`a`](#a)." in text
    for _ in range(2):
        text = update_page(text, machine | {"processor": "second"}, [create_result("a", 2.5)])
    assert "Every target is met." in text
    assert [text.count(part) for part in ("1.5", "| 2.5 |", "| 3.5 |", "(first)", "(second)")] == [0, 1, 1, 1, 1]
