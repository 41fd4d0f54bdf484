"""Kind "smooth": perceptrons of two hidden layers, at most 384 hidden units in all."""

from dataclasses import dataclass, replace

import numpy as np

from osculant.fitting.budget import Budget
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import Continuation, Descent
from osculant.fitting.training import Recipe, generator_from
from osculant.nn.perceptron import Perceptron

SHORT_PATH = Continuation(1e-2, 0.1, 6, 8)
_OCTAVES = (1.0, 2.0, 4.0, 8.0)
_MOST_SINE_INPUTS = 40
_MOST_PRECISE_WORK = 150_000  # Residuals × weights of a unit: about 15 ms a step.


@dataclass(frozen=True)
class Smooth(Recipe):
    widths: tuple[int, ...]
    activation: str
    gain: float = 1.0

    def __str__(self) -> str:
        if not self.widths:
            return "Linear model"
        widths, sines = " × ".join(map(str, self.widths)), " on sine features"
        return f"Smooth network of {widths} {self.activation} units{sines * bool(self.frequencies)}"

    def build(self, rows: Observations, budget: Budget, random: np.random.Generator) -> Perceptron:
        sizes = [rows.features, *self.widths, rows.outputs]
        return Perceptron(sizes, self.activation, self.gain, generator_from(random))

    def can_join(self, other: Recipe) -> bool:
        return (
            isinstance(other, Smooth)
            and len(self.widths) == len(other.widths) > 0
            and self.activation == other.activation
            and other.frequencies in ((), self.frequencies)
            and sum(self.widths + other.widths) <= 96
        )

    def longer(self) -> Recipe | None:
        """More steps and then, for rows that repay those too, fewer and wider members."""
        old = self.schedule
        if not (isinstance(old, Descent) and 1000 < old.steps < 10_000) or old.blur:
            return None
        longer = replace(self, schedule=replace(old, steps=5 * old.steps // 2, decay=old.decay / 4))
        return replace(longer, widths=(128, 64), members=2) if old.steps > 3000 else longer


def is_small(rows: Observations) -> bool:
    """Whether Levenberg–Marquardt's matrices are cheap, however many weights there are."""
    return (
        len(rows.data) * rows.outputs <= 1500
        and len(rows) * rows.outputs <= 25_000
        and (len(rows.labelled) * rows.features <= 1000)
    )


def frequencies_for(rows: Observations) -> tuple[float, ...]:
    """Those of the sine features, unless there would be too many."""
    if not 0 < len(rows.encoding.numbers) <= _MOST_SINE_INPUTS:
        return ()
    return _OCTAVES if is_small(rows) else (1.0, 2.0, 3.0, 4.5, 6.0, 8.0)


def recipes(rows: Observations) -> list[Recipe]:
    """The second, which is tried whatever the clock says, is linear: noise cannot mislead it."""
    sines = frequencies_for(rows)
    precise = Smooth(Continuation(1e-5, count=12), (14, 14), "sin", members=8)
    wide = Smooth(Descent(1600, 0.02, 0.04), (64, 32), "silu", 0.6, members=4)
    found: list[Recipe]
    if not is_small(rows):
        found = [replace(wide, schedule=Descent(600)), Smooth(Descent(200, 0.0, 0.05), (), "silu")]
        if sines:  # Two members, as these are dear to encrypt.
            # Less decay fits a little better, but its large weights cost three more levels.
            blurred = Descent(3000, 0.055, 0.04, min(max(len(rows) // 16, 256), 1024), blur=0.09)
            found.append(replace(wide, schedule=blurred, frequencies=(*_OCTAVES, 16.0), members=2))
            found.append(replace(wide, frequencies=sines, members=2))
        found.append(wide)
        work = len(rows) * rows.outputs * (rows.features + 15)
        return found + [precise] * (work <= _MOST_PRECISE_WORK)
    blurred = Descent(800, 0.03, 0.04, 256, blur=0.15 if sines else 0.0)
    found = [
        Smooth(SHORT_PATH, (12, 12), "silu", members=8),
        Smooth(Continuation(1e-2, 0.01, 7, 3), (), "silu"),
        precise,
        Smooth(Continuation(1e-5, count=12), (12, 12), "silu", members=8),
        Smooth(blurred, (40, 24), "silu", frequencies=sines, members=6),
    ]
    if sines and not len(rows.labelled):
        path = Continuation(1e-4, 0.3, 6)
        found.append(Smooth(path, (16, 16), "silu", 1.4, frequencies=sines, members=8))
    if sines and len(rows.encoding.numbers) > 10:  # Finds the few inputs that bend.
        path = Continuation(1e-4, sparsity=0.9)
        found.append(Smooth(path, (12, 12), "sin", 0.5, frequencies=(1.0,), members=8))
    return found
