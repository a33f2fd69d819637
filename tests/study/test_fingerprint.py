import functools
import types

import jax
import jax.numpy as jnp

import jaxmoments as jm
from jaxmoments.study.fingerprint import compute_fingerprint
from jaxmoments.study.references import find_references


def create_chain(end):
    cycle = [end]
    cycle.append(cycle)
    return functools.reduce(lambda inner, _: types.SimpleNamespace(inner=inner), range(3000), cycle)


def test_long_chains_and_cycles_are_traversed():
    first, again, other = (compute_fingerprint(create_chain(end)) for end in (1, 1, 2))
    assert first == again != other
    end = object()
    assert any(value is end for value in find_references(create_chain(end)))


def test_solver_settings_are_part_of_program():
    programs = [
        jax.make_jaxpr(functools.partial(jm.recover, noise=1e-3, method=method))(jnp.ones(4))
        for method in ("auto", "prony", "auto")
    ]
    auto, prony, again = map(compute_fingerprint, programs)
    assert auto == again != prony
    assert auto.is_complete


def test_program_with_callback_is_incomplete():
    assert not compute_fingerprint(jax.make_jaxpr(lambda x: jax.pure_callback(abs, x, x))(1.0)).is_complete
