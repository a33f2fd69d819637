"""Iterate problems that need different numbers of steps. Every array has the problems on its last axis.

Gathering the unfinished problems into smaller groups gains nothing on a CPU: it needs chunks too large for the cache.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Int

from .storing import store

State = TypeVar("State")


def iterate_while_active(
    step: Callable[[State], State], is_active: Callable[[State], Bool[Array, " batch"]], state: State
) -> State:
    """Apply `step` to each problem for as long as it is active. This has no reverse-mode derivative."""
    return lax.while_loop(
        lambda state: is_active(state).any(),
        lambda state: optax.tree.where(store(is_active(state)), step(state), state),
        state,
    )


def repeat_step(
    step: Callable[[State, Any], State], state: State, data: Any, counts: Int[Array, " batch"], max_count: int
) -> State:
    """Apply `step(state, data)` to each problem `counts` times, differentiably in forward and reverse mode."""

    def step_masked(state: State, index: Array) -> State:
        # Masking the input too keeps a step that is not taken, and may not be finite, out of the gradient.
        active, inputs = index < counts, (state, data)
        return optax.tree.where(active, step(*optax.tree.where(active, inputs, lax.stop_gradient(inputs))), state)

    def advance(state: State, index: Array) -> tuple[State, None]:
        return lax.cond((index < counts).any(), step_masked, lambda state, _: state, state, index), None

    # Reverse mode keeps the iterates and recomputes the rest.
    checkpointed = jax.checkpoint(advance, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(checkpointed, state, jnp.arange(max_count, dtype=counts.dtype))[0]
