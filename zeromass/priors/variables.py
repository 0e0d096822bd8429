"""The variables of a PyMC model as it is built, with what the sampler must know of them."""

from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from zeromass.design.labels import variable_name
from zeromass.distributions.evaluation import AsData
from zeromass.priors.resolution import PriorSlot


class Variables:
    """Collects them. Whatever depends on the data comes in through ``data``.

    Attributes
    ----------
    starts
        For each free variable, a plausible value and a small step from it.
    reported
        The posterior variables, in the data's units, with their dimensions.
    coords
        The labels of those dimensions.
    """

    def __init__(self, data: AsData) -> None:
        self.data = data
        self.starts: dict[TensorVariable, tuple[np.ndarray, Any]] = {}
        self.reported: dict[str, tuple[TensorVariable, tuple[str, ...]]] = {}
        self.coords: dict[str, list[Any]] = {}

    def scalar(self, slot: PriorSlot, start: float | None = None, step: float = 1.0) -> Any:
        """Add a free variable with a slot's prior to the current PyMC model."""
        variable = slot.prior.create(variable_name(slot.name), slot.bounds, self.data)
        self.starts[variable] = np.array(slot.start_near(start, step)), step
        return variable

    def report(self, name: str, value: TensorVariable, /, **labels: Any) -> None:
        """Add a posterior variable, with the labels of each of its dimensions."""
        self.reported[name] = value, tuple(labels)
        self.coords |= {dim: list(along) for dim, along in labels.items()}
