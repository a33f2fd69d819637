import numpy as np
import pytest

MOMENTS = "m0,m1,m2,m3\n1,0.5,0.34,0.26\n"
SIGNAL = np.array([2.0, 1.0, 0.0, -1.0, 0.0])


def compute_orbit_distance(actual, expected, axes=0):
    """The least error over shifts and reflections."""
    reflections = np.array(actual), np.flip(actual)
    return min(
        abs(np.roll(x, shift, axes) - expected).max() for x in reflections for shift in np.ndindex(expected.shape)
    )


@pytest.mark.parametrize(
    "text",
    [MOMENTS, "1\n0.5\n0.34\n0.26\n", "1;0,5;0,34;0,26", "M_3 M_2 M_1 M_0 run\n0.26 0.34 0.5 1 7\n"],
    ids=["row", "column", "decimal commas", "named out of order"],
)
def test_recover(run, text):
    result = run.json("recover - --support 0 1", text)
    np.testing.assert_allclose([result["locations"], result["weights"]], [[[0.2, 0.8]], [[0.5, 0.5]]], atol=1e-12)
    assert (result["status"], result["rank"]) == (["OK"], [2])


def test_recover_reports_a_failure_and_still_gives_its_result(run):
    result = run("recover - --support 0 1", "1,0.5,0.1,0.05\n")
    assert "INCONSISTENT" in result.stdout
    assert "\nWarning: 1 of 1 problems: INCONSISTENT" in result.stderr
    assert "has no M_0" in run.error("recover -", "m1,m2,m3\n0.5,0.34,0.26\n")


def test_align(run):
    rng = np.random.default_rng(0)
    rows = [np.roll(SIGNAL, shift) for shift in rng.integers(5, size=2000)] + 0.5 * rng.normal(size=(2000, 5))
    np.savetxt("copies.txt", rows)
    result = run.json("align copies.txt -o signal.npy")
    assert compute_orbit_distance(result["signal"], SIGNAL) < 0.1
    assert (result["sigma"], result["status"]) == (pytest.approx(0.5, abs=0.03), "OK")
    assert np.load("signal.npy").tolist() == result["signal"]
    assert "one column" in run.error("align copies.txt -c 1")


def test_phase_from_a_whole_spectrum_and_from_parts(run, directory):
    image = np.zeros((8, 8))
    image[[1, 2, 6], [3, 7, 4]] = 1.0, 2.0, 1.5
    power = abs(np.fft.fftn(image)) ** 2
    np.save("whole.npy", power)
    power[0, 0], power[3, 1] = 0, np.nan
    np.savetxt("half.csv", power[:, :5], delimiter=",")
    for line in "whole.npy", "half.csv --length 8 --missing":
        result = run.json(f"phase {line} -s 3 --nonnegative")
        assert result["status"] == "OK"
        assert compute_orbit_distance(result["signal"], image, (0, 1)) < 1e-8
    assert "Row 4, column 2" in run.error("phase half.csv -s 3")
    assert "not the first half of 80" in run.error("phase half.csv -s 3 --missing --length 80")
    assert "Row 1 is empty" in run.error("phase - -s 1 --missing", "\n4\n4\n4\n")
    assert "Column 1 is empty" in run.error("phase - -s 1 --missing", ",4,4,4\n")
    assert "Row 2 is empty" in run.error("phase - -s 1 --missing", "4\n\n4\n4\n")


def test_phase_skips_a_column_of_frequencies(run):
    text = "Frequency (Hz),power\n0,4\n0.25,4\n0.5,4\n0.75,4\n"
    assert sorted(np.abs(run.json("phase - -s 1", text)["signal"])) == pytest.approx([0, 0, 0, 2])
    assert "must start at 0" in run.error("phase - -s 1", text.replace("0,4", "-0.25,4"))


def test_beltway(run):
    twins = run.json("beltway - --length 8", "1,1,2,3,3,4,4,5,5,6,7,-1\n")
    assert twins == {"solutions": [[0, 1, 2, 5], [0, 1, 3, 4]], "complete": True}
    none = run("beltway -", "1 2 3 4\n")
    assert none.stdout.startswith("0 sets")
    assert "s(s-1)/2" in none.stderr
    assert "Row 2, column 1: 2.5 is not an integer" in run.error("beltway -", "1\n2.5\n3\n")
    assert "too large" in run.error("beltway -", "9007199254740993\n")


@pytest.mark.parametrize(("line", "text"), [("recover - --support 0 1", MOMENTS), ("beltway -", "1 2 3\n")])
def test_plots(run, directory, line, text):
    pytest.importorskip("matplotlib")
    run(f"{line} --plot picture.PNG", text)
    assert (directory / "picture.PNG").read_bytes().startswith(b"\x89PNG")
