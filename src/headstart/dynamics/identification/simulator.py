"""Chooses between the linear model and a nonlinear one. JAX is imported only if that one is tried."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.nonlinearity_test import is_nonlinear_model_promising
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import IdentificationResult

if TYPE_CHECKING:
    from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel


def select_simulator(
    result: IdentificationResult, recordings: Sequence[Recording], seed: int = 0
) -> LinearPlantModel | NonlinearPlantModel:
    """Return the model that simulates held-out rows best. Both kinds have `simulate_outputs`.

    Args:
        result: What `identify_plant` returned for `recordings`.
        recordings: As for `identify_plant`.
        seed: Initializes the nonlinear model's residual network.
    """
    if not (result.is_identifiable and is_nonlinear_model_promising(result.model, recordings)):
        return result.model
    from headstart.dynamics.identification.nonlinear_fit import fit_nonlinear_model

    fit = fit_nonlinear_model(result.model, recordings, seed)
    return fit.model if fit.is_preferred else result.model
