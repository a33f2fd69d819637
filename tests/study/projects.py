"""Small projects that define a trial, with edits that must be detected and changes that must not matter."""

import importlib
import sys
from contextlib import chdir
from typing import NamedTuple

import jaxmoments as jm

GRID = {"sigma": [0.5, 1.0, 2.0], "k": [1, 2]}
REPLICATES = 4

MAIN = """\
import functools, os, time
import jax, numpy as np
{setup}
def compute(key, sigma, k, gain=3.0):
    u = {draw}
    return {{"y": {value}, {extra}}}
trial = {trial}
"""


class Project(NamedTuple):
    """The parts of `MAIN`, the contents of two other files, and the replacement that the second run sees in all."""

    value: str = "u * sigma"
    setup: str = ""
    edit: tuple[str, str] = ("", "")
    extra: str = ""
    trial: str = "compute"
    host: bool = True
    helper: str = ""
    data: str = ""


def run_project(project, directory, *, is_edited, replicates=REPLICATES, checkpoint="checkpoint"):
    """Write `project` into `directory`, import it afresh and run its study."""
    draw = "float(jax.random.uniform(key))" if project.host else "jax.random.uniform(key)"
    main = MAIN.format(draw=draw, **project._asdict())
    directory.mkdir(exist_ok=True)
    for name, text in {"project_main.py": main, "project_helper.py": project.helper, "data.txt": project.data}.items():
        (directory / name).write_text(text.replace(*project.edit) if is_edited else text)
    # Python would reuse the bytecode of a file that has the same size and second of modification.
    was_disabled, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(directory))
    try:
        with chdir(directory):
            trial = importlib.import_module("project_main").trial
            return jm.study.run(trial, GRID, replicates, host=project.host, checkpoint=checkpoint)
    finally:
        sys.dont_write_bytecode = was_disabled
        sys.path.remove(str(directory))
        for name in ("project_main", "project_helper"):
            sys.modules.pop(name, None)


RESCALE = ("3.0", "4.0")
IMPORT, HELPER = "import project_helper", "SCALE = 3.0\ndef scale(u): return SCALE * u"
TIMING, NOISE = "'seconds': time.perf_counter()", "np.random.default_rng().random()"
LOAD = "float(np.loadtxt('data.txt'))"
CALLBACK = "jax.pure_callback(scale, u, u, vmap_method='sequential')"

EDITS = {
    "constant": Project("u * 1.5", edit=("1.5", "2.5")),
    "constant, by 1e-9": Project("u * 1.5", edit=("1.5", "1.500000001")),
    "output of size 1e-30": Project("u * 1.5e-30", edit=("1.5", "2.5")),
    "operator": Project(edit=("u * sigma", "u + sigma")),
    "default argument": Project("u * gain", edit=RESCALE),
    "partial argument": Project("u * gain", edit=("1.5", "2.5"), trial="functools.partial(compute, gain=1.5)"),
    "closure": Project("f(u)", "f = (lambda c: lambda u: c * u)(1.5)", ("1.5", "2.5")),
    "global": Project("u * SCALE", "SCALE = 1.5", ("1.5", "2.5")),
    "global read by name": Project("u * globals()['SCALE']", "SCALE = 1.5", ("1.5", "2.5")),
    "imported module": Project("project_helper.scale(u)", IMPORT, ("SCALE * u", "SCALE + u"), helper=HELPER),
    "module in dict": Project("M['a'].scale(u)", IMPORT + "\nM = {'a': project_helper}", ("* u", "+ u"), helper=HELPER),
    "module read by getattr": Project("getattr(project_helper, 'scale')(u)", IMPORT, ("* u", "+ u"), helper=HELPER),
    "module imported in call": Project("__import__('project_helper').scale(u)", edit=("* u", "+ u"), helper=HELPER),
    "class attribute": Project("u * Settings.scale", "class Settings: scale = 1.5", ("1.5", "2.5")),
    "function attribute": Project("u * f.scale", "def f(): pass\nf.scale = 1.5", ("1.5", "2.5")),
    "library attribute": Project("u * time.study_scale", "time.study_scale = 1.5", ("1.5", "2.5")),
    "environment variable": Project("u * float(os.getenv('GAIN'))", "os.environ['GAIN'] = '1.5'", ("1.5", "2.5")),
    "data file": Project(f"u * {LOAD}", edit=("1.5", "2.5"), data="1.5"),
    "data file behind cache": Project("u * f()", f"f = functools.cache(lambda: {LOAD})", ("1.5", "2.5"), data="1.5"),
    "array mutated in place": Project("u * A.sum()", "A = np.ones(2000)\nA[1000] = 1.5", ("1.5", "2.5")),
    "one grid point": Project("u + 1.5 * ((sigma, k) == (1.0, 2))", edit=("1.5", "2.5")),
    "one grid point, from file": Project(f"u + {LOAD} * ((sigma, k) == (2, 1))", edit=("1.5", "2.5"), data="1.5"),
    "bound on rare trials": Project("min(u, 1.5)", edit=("1.5", "0.9")),
    "handling of failures": Project("u if u < 0.9 else np.nan", edit=("np.nan", "0.5")),
    "new output": Project(edit=("'a': 1", "'a': 1, 'b': 2"), extra="'a': 1"),
    "removed output": Project(edit=("'a': 1", ""), extra="'a': 1"),
    "output length": Project("[u] * 2", edit=("] * 2", "] * 3")),
    "output rank": Project("[u]", edit=("[u]", "u")),
    "text output": Project("'first'", edit=("first", "other")),
    "large integer": Project("2**60 + 1", edit=("+ 1", "+ 2")),
    "new exception": Project("u / 1.5", edit=("1.5", "0")),
    "timing, with data file": Project(f"u * {LOAD}", edit=("1.5", "2.5"), extra=TIMING, data="1.5"),
    "timing, with source": Project(edit=("perf_counter()", "perf_counter() / 60"), extra=TIMING),
    "unseeded, with source": Project(f"1.5 * {NOISE}", edit=("1.5", "2.5")),
    "unseeded, with global": Project(f"B * {NOISE}", "A = 1.5\nB = 2 * A", ("1.5", "2.5")),
    "unseeded, with closure": Project(f"f({NOISE})", "f = (lambda c: lambda u: c * u)(1.5)", ("1.5", "2.5")),
    "unseeded, with partial": Project(
        f"gain * {NOISE}", edit=("1.5", "2.5"), trial="functools.partial(compute, gain=1.5)"
    ),
    "unseeded, with module": Project(
        f"M[0].scale({NOISE})", IMPORT + "\nM = [project_helper]", ("E = 3.0", "E = 4.0"), helper=HELPER
    ),
    "traced, below rounding": Project("u * 1.5", edit=("1.5", "1.5000000000000002"), host=False),
    "traced, array": Project("u * A", "A = np.ones(2000)\nA[1000] = 1.5", ("1.5", "2.5"), host=False),
    "traced, callback reads file": Project(
        CALLBACK, f"def scale(u): return np.asarray(u) * {LOAD}", ("1.5", "2.5"), host=False, data="1.5"
    ),
}

LOGGER = "import logging\nlog = logging.getLogger('project')\nlog.created = time.time()"
UNCHANGED = {
    "same text": Project(),
    "comment": Project(edit=("def compute", "# A remark.\ndef compute")),
    "renamed variable": Project("(lambda old: old * sigma)(u)", edit=("old", "new")),
    "reordered arithmetic": Project("u / 3 * 7", edit=("u / 3 * 7", "7 * u / 3")),
    "scipy.stats distribution": Project("norm.cdf(u)", "from scipy.stats import norm"),
    "frozen distribution": Project("D.cdf(u)", "from scipy import stats\nD = stats.gamma(2.0)"),
    "partial": Project("u * gain", trial="functools.partial(compute, gain=1.5)"),
    "callable object": Project(
        setup="class Trial:\n    def __call__(self, key, **point): return compute(key, **point)", trial="Trial()"
    ),
    "logger": Project("log.debug('%s', u) or u", LOGGER),
    "added logging": Project("None or u", LOGGER, ("None or", "log.debug('called') or")),
    "lock and open file": Project(
        "u + L.locked() + F.closed", "import sys, threading\nL, F = threading.Lock(), sys.stderr"
    ),
    "start time in global": Project("u + (START < 0)", "START = time.time()"),
    "unused generator": Project("u if k else R.random()", "R = np.random.default_rng()"),
    "set of objects": Project("u * len(S)", "S = {type(name, (), {})() for name in 'abc'}"),
    "functools.cache": Project("u * f(k)", "f = functools.cache(lambda k: k**2)"),
    "dict cache": Project("u * C.setdefault(k, k**2)", "C = {}", ("C = {}", "C = {1: 1}")),
    "jitted function": Project("float(f(u))", "f = jax.jit(jax.numpy.sin)"),
    "NaN and infinity": Project("[np.nan, np.inf, u][: k + 1]"),
    "output of some trials": Project(extra="**({'big': u} if u > 0.5 else {})"),
    "timing": Project(extra=TIMING),
    "timing, with start time": Project(setup="START = time.time()", extra="'seconds': time.time() - START"),
    "timing, with comment": Project(edit=("    return", "    # A remark.\n    return"), extra=TIMING),
    "timestamp": Project(extra="'time': time.time(), 'date': np.datetime64(time.time_ns(), 'ns')"),
    "call counter": Project(setup="import itertools\nC = itertools.count(time.time_ns())", extra="'call': next(C)"),
    "unseeded generator": Project(setup="R = np.random.default_rng()", extra="'noise': R.random()"),
    "traced": Project(host=False),
    "traced, callback to scipy.stats": Project(
        CALLBACK, "from scipy.stats import norm\ndef scale(u): return norm.cdf(np.asarray(u))", host=False
    ),
}
