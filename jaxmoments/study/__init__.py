"""Monte Carlo studies: one trial and a grid in, labelled results out."""

from .loading import load
from .running import run
from .summaries import mean, quantile, slope

__all__ = ["load", "mean", "quantile", "run", "slope"]
