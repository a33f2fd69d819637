"""What a recovery returns."""

from jaxtyping import Array, Float, Int

from .._core.display import Readable, Table, status_names
from .._core.mixture import Mixture


class Recovery(Readable):
    """Mixtures recovered from moments.

    Attributes:
        mixture: k spikes for each problem, with non-negative weights that sum to the mass.
        status: a `Status` for each problem. From the default method with `noise`, `OK` means that every moment of the
            mixture is within 10 times its bound.
        residual: the largest absolute difference between the mixture's moments and the input.
        rank: how many spikes stand out from the noise and rounding.
    """

    mixture: Mixture
    status: Int[Array, "*batch"]
    residual: Float[Array, "*batch"]
    rank: Int[Array, "*batch"]

    def table(self) -> Table:
        """A row for each spike, beside its problem's rank, residual and status."""
        return self.mixture.table(rank=self.rank, residual=self.residual, status=status_names(self.status))
