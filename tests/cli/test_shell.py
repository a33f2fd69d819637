"""What every command shares, tried on `beltway`, which compiles nothing, and in a few real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxmoments
from jaxmoments._core.display import Table
from jaxmoments.cli import outputs, runtime
from jaxmoments.cli.options import Outputs
from jaxmoments.cli.report import Report

DISTANCES = "1\n2\n3\n"


@pytest.fixture(autouse=True)
def distances(directory):
    (directory / "in.csv").write_text(DISTANCES)


def run_python(*arguments, variables=None, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"PYTHONPATH": str(Path(jaxmoments.__file__).parents[1]), **(variables or {})}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, **options)


@pytest.mark.parametrize(("arguments", "absent"), [("fit binomial --help", "numpy"), ("recover in.csv -c 2", "jax")])
def test_help_and_bad_files_are_answered_without_jax(arguments, absent):
    result = run_python("-X", "importtime", "-m", "jaxmoments", *arguments.split())
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert absent not in imported


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
@pytest.mark.parametrize("home", ["home", "in.csv"])
def test_a_real_run_is_in_float64_and_caches_its_programs_if_it_can(directory, home):
    variables = {"XDG_CACHE_HOME": str(directory / home)}
    result = run_python("-m", "jaxmoments", "recover", "-", "--json", input="3 1\n", variables=variables)
    assert (result.returncode, result.stderr) == (0, "Note: Read 1 row of column 1, column 2.\n")
    assert json.loads(result.stdout)["locations"] == [[pytest.approx(1 / 3, rel=1e-14)]]
    assert any(directory.glob("home/jaxmoments/*")) == (home == "home")


def test_the_users_own_cache_stands(run, directory):
    run("beltway in.csv")
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(directory / "cache")


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
def test_the_commands_own_cache_keeps_to_its_size(run, directory, monkeypatch):
    (cache := directory / "jaxmoments").mkdir(0o755)
    for read_at, name in enumerate(["notes", "b-cache", "c-cache", "a-cache"]):
        (cache / name).write_bytes(bytes(100))
        os.utime(cache / name, (read_at, 0))
    monkeypatch.setattr(runtime, "CACHE_BYTES", 250)
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    run("beltway in.csv")
    assert {path.name for path in cache.iterdir()} == {"notes", "a-cache", "c-cache"}


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
@pytest.mark.parametrize(("mode", "expected_entries"), [(None, []), (0o755, ["a-cache"]), (0o777, [])])
def test_cache_directory_is_private(run, directory, monkeypatch, mode, expected_entries):
    cache = directory / "home" / "jaxmoments"
    if mode is not None:
        cache.mkdir(parents=True)
        (cache / "a-cache").write_bytes(bytes(100))
        cache.chmod(mode)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    run("beltway in.csv")
    assert cache.stat().st_mode & 0o777 == 0o700
    assert [path.name for path in cache.iterdir()] == expected_entries


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache on Linux")
def test_truncated_cache_entries_are_rewritten(directory):
    options = {"input": "3 1\n", "variables": {"XDG_CACHE_HOME": str(directory)}}
    expected = run_python("-m", "jaxmoments", "recover", "-", **options)
    entries = list(directory.glob("jaxmoments/*-cache"))
    for path in entries:
        os.truncate(path, 40)
    result = run_python("-m", "jaxmoments", "recover", "-", **options)
    assert (result.stdout, result.stderr) == (expected.stdout, expected.stderr)
    assert min(path.stat().st_size for path in entries) > 40


def test_version(run):
    assert run("--version").stdout == f"jaxmoments {jaxmoments.__version__}\n"


def test_no_arguments_give_the_help(run):
    assert "beltway" in run("").stdout
    assert "poisson" in run("fit").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("belt in.csv", "No such command"),
        ("beltway", "Missing argument"),
        ("beltway in.csv --length many", "--length"),
        ("beltway in.csv --delimiter ab", "cannot separate columns"),
        ("beltway absent.csv", "absent.csv: No such file"),
        ("beltway .", "."),
        ("beltway in.csv -c x", "in.csv: There is no column 'x'"),
        ("beltway in.csv -o in.csv", "is the input"),
        ("beltway in.csv -o out.doc", "must end in one of .csv"),
        ("beltway in.csv --plot out.csv", "must end in one of .png"),
        ("beltway absent.csv -o absent/out.csv", "absent/out.csv cannot be written"),
        ("recover in.csv -k 2", "needs 4 `moments`"),
    ],
)
def test_errors_are_one_line(run, directory, line, message):
    assert message in run.error(line)
    assert [path.name for path in directory.iterdir()] == ["in.csv"]
    assert (directory / "in.csv").read_text() == DISTANCES


def test_an_error_is_not_joined_by_notes_or_by_the_files_control_characters(run):
    message = run.error("beltway -", "A long title\n1\n\n2\u202e5\n3\n")
    assert message == r"Error: standard input: Row 4, column 1 ('A long title'): '2\u202e5' is not a finite number."


def test_the_input_is_safe_under_other_names(run, directory):
    (directory / "link.csv").hardlink_to(directory / "in.csv")
    assert "is the input" in run.error("beltway in.csv -o link.csv")
    with (directory / "in.csv").open() as file:
        assert "is the input" in run_python("-m", "jaxmoments", "beltway", "-", "-o", "in.csv", stdin=file).stderr


def test_a_missing_extra_gives_its_install_command(run, monkeypatch):
    Path("book.xlsx").touch()
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[files]" in run.error("beltway book.xlsx")
    assert "[plot]" in run.error("beltway in.csv --plot sets.png")


def test_each_form_of_output(run, directory):
    for name in "out.csv", "out.tsv", "out.json", "out.NPY", "out.npz":
        assert "complete: True" in run(f"beltway in.csv -o {name}").stdout
    assert (directory / "out.csv").read_text() == "solution,entry_0,entry_1,entry_2\n0,0,1,3\n"
    assert (directory / "out.tsv").read_text().endswith("0\t0\t1\t3\n")
    assert json.loads((directory / "out.json").read_text()) == {"solutions": [[0, 1, 3]], "complete": True}
    assert np.load("out.NPY").tolist() == [[0, 0, 1, 3]]
    with np.load("out.npz") as archive:
        assert archive["solutions"].tolist() == [[0, 1, 3]]


def test_an_old_output_survives_a_failure_and_keeps_its_permissions(run, directory, monkeypatch):
    def write_until_disk_is_full(report, path):
        path.write_text("half")
        if path.suffix == ".png":
            raise OSError(28, "No space left on device")

    pytest.importorskip("matplotlib")
    (old := directory / "out.csv").write_text("old")
    old.chmod(0o600)
    mode = old.stat().st_mode
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "_write_file", write_until_disk_is_full)
        assert "out.png cannot be written: No space" in run.error("beltway in.csv -o out.csv --plot out.png")
    assert old.read_text() == "old"
    assert {path.name for path in directory.iterdir()} == {"in.csv", "out.csv"}
    run("beltway in.csv -o out.csv")
    assert old.read_text() != "old"
    assert old.stat().st_mode == mode


def test_text_stays_text_and_json_is_strict(directory, capsys):
    words = np.array(["[bold]x[/red] :smile:", "\x1b]0;title\x07", "=1+1", "-2"], object)
    values = np.array([-1.5, np.nan, np.inf, 0])
    report = Report("[/]", Table(words=words, values=values), {"words": words, "values": values}, lambda: None)
    outputs.write_report(report, Outputs(output=directory / "out.csv"))
    shown = capsys.readouterr().out
    assert all(text in shown for text in ["[/]", words[0], r"\x1b]0;title\x07"])
    assert (directory / "out.csv").read_text().splitlines()[1::2] == [f"{words[0]},-1.5", "'=1+1,inf"]
    outputs.write_report(report, Outputs(json=True, output=directory / "out.npz"))
    assert json.loads(capsys.readouterr().out) == {"words": list(words), "values": [-1.5, None, None, 0]}
    with np.load(directory / "out.npz", allow_pickle=False) as archive:
        assert archive["words"][2] == "=1+1"
