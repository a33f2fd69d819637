"""Start JAX in 64-bit mode, with a persistent compilation cache."""

import atexit
import contextlib
import gc
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .report import show_spinner

CACHE_BYTES = 2**28
_GC_THRESHOLD = 100_000  # Imports and tracing allocate a million long-lived objects, which the default scans often.


@contextlib.contextmanager
def start_jax(description: str) -> Iterator[Any]:
    """Yield `jax` under a spinner. It reads its environment variables at import, and the user's take precedence."""
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # A cache that is unusable, or that cannot be made private, is not used.
            _enable_cache(platformdirs.user_cache_path("jaxmoments", appauthor=False))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")  # A command runs dozens of small programs.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # This skips the collection at exit.
    with show_spinner(description):
        import jax

        jax.config.update("jax_enable_x64", True)
        yield jax


def _enable_cache(directory: Path) -> None:
    """Make `directory` private, since its entries are executable code, and evict the least recently read ones."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.stat()
    if os.name == "posix" and status.st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user.")
    directory.chmod(0o700)
    # Entries that others could write are not trusted. JAX's own size limit stops caching after a killed run.
    free_bytes = -1 if os.name == "posix" and status.st_mode & 0o022 else CACHE_BYTES
    entries = {path: path.lstat() for path in directory.glob("*-cache")}
    for path in sorted(entries, key=lambda path: -entries[path].st_atime):
        if (free_bytes := free_bytes - entries[path].st_size) < 0:
            path.unlink(missing_ok=True)
    show_warning = warnings.showwarning

    def delete_unreadable_entry(message: Any, *args: Any) -> None:
        """JAX warns, compiles, and then writes the entry only if none exists. The warning names just the function."""
        if not (match := re.match(r"Error reading persistent compilation cache entry for '(.+?)':", str(message))):
            return show_warning(message, *args)
        for path in directory.glob(f"{glob.escape(match[1])}-*-cache"):
            path.unlink(missing_ok=True)

    warnings.showwarning = delete_unreadable_entry  # `shell.make_command` restores it.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
