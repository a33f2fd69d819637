"""Dependencies that not every user needs."""

from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGES = {"files": "python-calamine", "plot": "matplotlib", "study": "xarray h5netcdf h5py"}


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing module in the block's imports into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with the `{extra}` extra. "
            f'In a clone of jaxmoments, run: pip install ".[{extra}]". Elsewhere: pip install {_PACKAGES[extra]}',
            name=error.name,
        ) from None
