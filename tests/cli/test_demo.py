import json

import numpy as np


def test_demo(run, directory):
    assert "Recovered 100,000 bootstrap resamples" in run("demo --output demo.json").stdout
    result = json.loads((directory / "demo.json").read_text())
    np.testing.assert_allclose(result["locations"], [0.4744, 0.6027], atol=5e-5)
    assert all(
        low < coin < high for coin, (low, high) in zip(result["locations"], result["location_intervals"], strict=True)
    )
