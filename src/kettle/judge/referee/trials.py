"""Which trials a candidate faces."""

from dataclasses import dataclass
from enum import StrEnum

from kettle.problems.sizes import Pick, Sizes, derive_seed


class Values(StrEnum):
    USUAL = "usual values"
    SIGNED = "values of both signs, 3 times the usual size"
    NEGATIVE = "negative values"
    BY_POSITION = "values that vary by position"
    LARGE = "large values"
    SMALL = "values 1,000 times smaller"
    CONSTANTS = "other values in the inputs that are constant"
    NONZERO_CONSTANTS = "other values in the float inputs that are constant"


@dataclass(frozen=True)
class Trial:
    sizes: Sizes
    seed: int
    values: Values = Values.USUAL
    weights_seed: int = 0
    redraw: bool = False

    @property
    def is_centre(self) -> bool:
        return self.sizes.pick is Pick.CENTRE

    @property
    def is_stress(self) -> bool:
        """Whether the problem itself could not have drawn it."""
        return self.values is not Values.USUAL or self.redraw

    @property
    def name(self) -> str:
        if self.weights_seed:
            return "redrawn weights"
        if self.values is not Values.USUAL:
            return self.values.value
        return "the usual sizes" if self.is_centre else f"the {self.sizes.pick} sizes"


def centre_trial(seed: int, number: object = 0) -> Trial:
    return Trial(Sizes(), derive_seed(seed, "centre", number))


def plan(seed: int, sizes_vary: bool) -> list[Trial]:
    """The trials after the first, with those most likely to fail in front."""
    picks = [Pick.LARGEST, Pick.SMALLEST, Pick.ODD, Pick.RANDOM] if sizes_vary else []
    trials = [
        Trial(Sizes(pick, derive_seed(seed, "sizes")), derive_seed(seed, pick)) for pick in picks
    ]
    trials.append(centre_trial(seed, 1))
    stresses = (Values.SIGNED, Values.BY_POSITION, Values.NEGATIVE, Values.LARGE, Values.SMALL)
    return trials + [stress_trial(seed, values) for values in stresses]


def stress_trial(seed: int, values: Values) -> Trial:
    return Trial(Sizes(), derive_seed(seed, values), values)


def redraw_trial(seed: int, redraw: bool = True) -> Trial:
    weights_seed = derive_seed(seed, "weights")
    return Trial(Sizes(), derive_seed(seed, "redraw"), weights_seed=weights_seed, redraw=redraw)
