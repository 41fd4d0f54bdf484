"""The client's clear stages: raw columns to features of order one, and back to the targets."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from osculant.algebra import functions
from osculant.algebra.operand import concatenate
from osculant.fitting.dataset import Dataset
from osculant.program import Affine, Builder, Domain, Gather, Lookup, Program, Trace

MARGIN = 0.1
_WIDEST_RANGE = 10.0  # In standardised units, so that an outlier cannot make a feature large.


@dataclass(frozen=True, eq=False)
class Scale:
    """z = (u − centre)/spread for each column, where u is the value or, if `logged`, its log."""

    logged: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, logged: np.ndarray) -> Scale:
        """Standardise the columns of `values`. `low` and `high` are the range of u."""
        u = _logarithms(values, logged)
        low, high = u.min(0), u.max(0)
        width = np.where(high > low, high - low, 1.0)
        unit = (u - low) / width  # Squares of raw values could overflow.
        spread = width * np.where(high > low, np.maximum(unit.std(0), 1 / _WIDEST_RANGE), 1.0)
        return cls(logged, low + width * unit.mean(0), spread, low, high)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (_logarithms(values, self.logged) - self.centre) / self.spread

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """dz/dvalue."""
        return 1 / (self.spread * np.where(self.logged, values, 1.0))

    def restore(self, z: np.ndarray) -> np.ndarray:
        u = z * self.spread + self.centre
        with np.errstate(over="ignore"):
            return np.exp(u, out=u, where=self.logged)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Features are the standardised `numbers`, then their sines and cosines at each of the
    `frequencies`, then an indicator for each category. Constant columns give none.
    """

    inputs: Scale
    targets: Scale
    categories: tuple[int, ...]  # For each column; 0 for numbers.
    frequencies: tuple[float, ...] = ()

    @classmethod
    def of(cls, data: Dataset, log_inputs: np.ndarray, log_targets: np.ndarray) -> Encoding:
        counts = tuple(len(column.categories) for column in data.columns)
        return cls(Scale.of(data.x, log_inputs), Scale.of(data.y, log_targets), counts)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """Positions of the numeric columns that vary."""
        return np.flatnonzero(np.equal(self.categories, 0) & (self.inputs.high > self.inputs.low))

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The column that each feature is a function of."""
        indicators = np.repeat(np.arange(len(self.categories)), self.categories)
        return np.r_[np.tile(self.numbers, 1 + 2 * len(self.frequencies)), indicators]

    @property
    def waves(self) -> slice:
        """Where the sines and cosines lie among the features."""
        return slice(len(self.numbers), len(self.numbers) * (1 + 2 * len(self.frequencies)))

    @functools.cached_property
    def program(self) -> Program:
        """The features alone, for training."""
        builder = Builder("before")
        return builder.finish(self.features(builder.input("x", (len(self.categories),))))

    def features(self, x: Trace) -> Trace:
        """Record the stage "before"."""
        builder, scale, numbers = x.builder, self.inputs, self.numbers
        builder.stage, parts = "before", []
        if len(numbers):
            u = apply_where("log", pick(x, numbers), scale.logged[numbers])
            factor = 1 / scale.spread[numbers]
            z = builder.add(Affine(factor, -scale.centre[numbers] * factor), u)
            parts.append(z)
            if self.frequencies:
                rates = np.repeat(self.frequencies, 2 * len(numbers)).astype(np.float64)
                phases = np.resize(np.repeat([0, np.pi / 2], len(numbers)), len(rates))
                copies = pick(z, np.arange(len(rates)) % len(numbers))
                waves = functions.sin(builder.add(Affine(rates, phases), copies))
                parts.append(waves * rates**-0.5)  # Fast waves start small, and cost more weight.
        for column in np.flatnonzero(self.categories):
            code = builder.add(Gather(np.array(column)), x)
            parts.append(builder.add(Lookup(np.eye(self.categories[column])), code))
        return concatenate(parts, 0) if len(parts) > 1 else parts[0]

    def restore(self, z: Trace) -> Trace:
        """Record the stage "after". A constant target comes out as that constant."""
        scale, z.builder.stage = self.targets, "after"
        spread = scale.spread * (scale.high > scale.low)
        return apply_where("exp", z.builder.add(Affine(spread, scale.centre), z), scale.logged)

    def domain(self, data: Dataset) -> Domain:
        """The range of each column, widened by `MARGIN` of it at each end but never past zero.

        A logged column is also widened by no more than that share of its logarithm's range.
        """
        scale, (low, high) = self.inputs, (seen := (data.x.min(0), data.x.max(0)))
        margin = (MARGIN * high - MARGIN * low) * data.numeric
        factor = np.exp(MARGIN * (scale.high - scale.low) * scale.logged)
        # A value that went through float32 is still inside.
        slack = np.maximum(-low, high) * np.finfo(np.float32).eps * data.numeric
        below, above = low - np.maximum(margin, slack), high + np.maximum(margin, slack)
        below = np.where(low >= 0, np.maximum(below, low / factor * scale.logged), below)
        above = np.where(high <= 0, np.minimum(above, 0), above)
        above = np.where(scale.logged, np.minimum(above, high * factor), above)
        return Domain(below, above, MARGIN, seen)


def pick(x: Trace, index: np.ndarray) -> Trace:
    """Record x[index], unless that is x."""
    same = np.array_equal(index, np.arange(np.prod(x.shape)).reshape(x.shape))
    return x if same else x.builder.add(Gather(np.asarray(index)), x)


def apply_where(name: str, x: Trace, chosen: np.ndarray) -> Trace:
    """Record a function of the `chosen` elements, which the others never meet."""
    if not chosen.any():
        return x
    changed = functions.apply(name, pick(x, np.flatnonzero(chosen)))
    if chosen.all():
        return changed
    index = np.where(chosen, len(chosen) + np.cumsum(chosen) - 1, np.arange(len(chosen)))
    return pick(concatenate([x, changed], 0), index)


def candidate_encodings(data: Dataset) -> list[Encoding]:
    """The choices of logarithms worth a trial, the likeliest first.

    A long upper tail suggests a log. So does a power law, in which all positive columns take part.
    """
    skewed, positive = _loggable(data.x)[0] & data.numeric, _positive(data.x) & data.numeric
    skewed_targets, positive_targets = _loggable(data.y)
    choices = [
        (skewed, skewed_targets),
        (skewed, np.zeros_like(skewed_targets)),
        (positive, positive_targets),
        (skewed, positive_targets),
        (np.zeros_like(skewed), np.zeros_like(skewed_targets)),
    ]
    distinct = {(tuple(inputs), tuple(targets)): (inputs, targets) for inputs, targets in choices}
    return [Encoding.of(data, *pair) for pair in distinct.values()]


def _positive(values: np.ndarray) -> np.ndarray:
    low, high = values.min(0), values.max(0)
    return (low > 1e-200) & (high < 1e200) & (high > low * 1.001)


def _loggable(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the columns that a log makes more symmetric, and those it gives no long tail."""
    low, high, positive = values.min(0), values.max(0), _positive(values)
    sample = values[:: len(values) // 50_000 + 1]
    plain = np.zeros_like(positive)
    before, after = (np.mean(_z_scores(sample, mask) ** 3, axis=0) for mask in (plain, positive))
    skewed = positive & (high > 4 * low) & (before > 0.7) & (np.abs(after) < before)
    return skewed, skewed | (positive & (after > -1.3))


def _z_scores(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
    z = Scale.of(values, logged).standardise(values)
    return z / np.maximum(z.std(0), 1e-9)


def _logarithms(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
    return np.log(values, out=values.copy(), where=logged)
