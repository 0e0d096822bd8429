"""What a zero mechanism must say about itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from pytensor.tensor import TensorVariable

from zeromass.errors import ModelError
from zeromass.families.base import Family
from zeromass.zeros.outcome import Inputs, Outcome


@dataclass(frozen=True)
class Mechanism(ABC):
    """A source of zeros that wraps any family. A larger predictor always means more zeros.

    Attributes
    ----------
    part
        The name of its linear predictor, and the prefix of its posterior variables.
    formula
        The right-hand side for that predictor. None takes the mean's terms without offsets.
    """

    part: ClassVar[str] = "zero"

    formula: str | None

    def formulas(self) -> dict[str, str | None]:
        """Return the formula of each of its linear predictors, by name."""
        return {self.part: self.formula}

    def predictor(self, inputs: Inputs) -> Any:
        """Return what ``wrap`` takes."""
        return inputs[self.part]

    @abstractmethod
    def wrap(
        self, outcome: Outcome, predictor: Any, log_exposure: TensorVariable | None
    ) -> Outcome:
        """Return a row's distribution under this mechanism."""

    def check(self, family: Family, has_exposure: bool) -> None:
        """Refuse a combination that has no meaning or is unidentified by construction."""
        if not family.has_amounts:
            raise ModelError(
                f"The {family.name} family with {type(self).__name__} is not identified: a row "
                "shows only the product of their two probabilities. Drop zeros=, or, if groups "
                "were observed repeatedly, use zm.GroupState(group=...)."
            )

    def adapt(self, family: Family) -> Family:
        """Return the family as it is used under this mechanism."""
        return family

    def mean_is_of_positives(self, family: Family) -> bool:
        """Say whether the mean's predictor describes the positive rows alone."""
        return False

    def typical_predictor(self, log_exposure: float) -> float:
        """Return the centre of the default prior, for rows of this exposure."""
        return 0.0
