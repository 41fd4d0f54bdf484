"""Kind "taylor": a Taylor network whose g₀ is the fitted model and whose g₁ and g₂ are learned.

Averaged over small offsets h, with each order's term given equal weight, the error of the Taylor
polynomial about x₀ against g₀(x₀ + h) is Σₖ |gₖ(x₀) − ∇ᵏg₀(x₀)|². That closed form needs no sampled
offsets, so each gₖ is fitted to it, at expansion points scattered around the data.

Each gₖ is a linear read-out from g₀'s own hidden units, and gains further units only until it is
about as near ∇ᵏg₀ as that can be to the truth.
"""

import functools
import operator
from dataclasses import replace
from typing import cast

import numpy as np

from osculant.algebra import functions
from osculant.errors import InputError, LimitError
from osculant.fitting.assembly import assemble, shaped
from osculant.fitting.budget import Budget, run_jobs, stretch
from osculant.fitting.coefficients import NEGLIGIBLE, coefficients, size, standard_errors
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import Encoding, Scale, pick
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.kinds.smooth import Smooth
from osculant.fitting.observations import Observations
from osculant.fitting.read_out import ReadOut, Trunk
from osculant.fitting.schedules import Descent
from osculant.fitting.search import Options
from osculant.fitting.training import train
from osculant.nn.perceptron import Perceptron
from osculant.nn.taylor import symmetric_positions
from osculant.program import Affine, Column, Program, Trace
from osculant.progress import Update

MAX_ENTRIES = 2048  # Targets × inputs².
_POINTS = 20_000
_STATUS = "learning derivatives"
_WIDTH = 48
_QUICK_STEPS = 400
_SCHEDULE = Descent(4000, decay=0.0, rate=0.02, size=256)
_WIDEST_GAP = 0.03  # Of the coefficients' size, however much the members disagree.


def check(rows: Observations) -> None:
    if not len(rows.encoding.numbers):
        raise InputError('Kind "taylor" needs a numeric input that varies. Use kind "smooth".')
    if (entries := rows.outputs * len(rows.data.columns) ** 2) > MAX_ENTRIES:
        raise LimitError(
            f'The Hessians have {entries:,} entries a row, and kind "taylor" learns at most '
            f'{MAX_ENTRIES:,}. Use kind "smooth", whose derivatives are exact.'
        )


def learn_derivatives(
    ensemble: Ensemble, data: Dataset, options: Options, budget: Budget, update: Update
) -> Program:
    """Return the program whose outputs are the value and the learned gradient and Hessian."""
    encoding = ensemble.encoding
    points = _expansion_points(data, encoding, np.random.default_rng([options.seed, 4]))
    trunk = Trunk(assemble(ensemble, replace(data, flat=False)))
    exact = coefficients(ensemble, data, points, 2)
    # The exact derivatives' own error is at least their standard error, so an independent gap of
    # √2 times that makes it at most √3 times larger.
    allowed = [
        np.minimum(2**0.5 * size(error), _WIDEST_GAP * size(mean)) + NEGLIGIBLE
        for mean, error in standard_errors(ensemble, data, points, 2)
    ]

    def read(at: int, tier: list[Trace], *added: Trace) -> ReadOut:
        """As a job, so that Ctrl-C ends the fit after it and loses nothing."""
        jobs = [lambda _: trunk.read(tier, points, exact[at], *added)]
        return cast(ReadOut, run_jobs(jobs, budget, stretch(update, 0, 0), _STATUS)[0])

    def unfinished() -> list[int]:
        return [at for at, head in enumerate(heads) if (size(head.residuals) > allowed[at]).any()]

    heads = [read(at, trunk.tiers[0]) for at in range(len(exact))]
    for tier in trunk.tiers[1:]:
        for at in unfinished():
            if not budget.spent():
                heads[at] = read(at, tier)
    if (orders := unfinished()) and not budget.spent():
        schedule = replace(_SCHEDULE, steps=_QUICK_STEPS) if options.quick else _SCHEDULE
        recipe = Smooth(schedule, (_WIDTH, _WIDTH), "sin", 0.7, frequencies=encoding.frequencies)
        lessons = (_lesson(exact[at], heads[at].residuals, points, data, encoding) for at in orders)
        jobs = [
            functools.partial(train, recipe, *lesson, None, [options.seed, 5, at])
            for at, lesson in zip(orders, lessons, strict=True)
        ]
        members = run_jobs(jobs, budget, update, _STATUS)
        for at, member in zip(orders, members, strict=True):
            if member:
                added = cast(Perceptron, member.network).last_units(trunk.features)
                heads[at] = read(at, trunk.tiers[-1], added)
    return _record(trunk, [head.result for head in heads], encoding, data)


def _expansion_points(data: Dataset, encoding: Encoding, random: np.random.Generator) -> np.ndarray:
    """The rows, then copies moved by about the distance to their neighbours, within their range."""
    scale, numbers = encoding.inputs, encoding.numbers
    points = data.x[np.resize(random.permutation(len(data)), _POINTS)]
    z = scale.standardise(copies := points[len(data) :])
    z += random.normal(size=z.shape) * 1.2 * len(data) ** (-1 / len(numbers))
    z = z.clip(*((end - scale.centre) / scale.spread for end in (scale.low, scale.high)))
    copies[:, numbers] = scale.restore(z)[:, numbers]
    return points


def _lesson(
    exact: np.ndarray, residuals: np.ndarray, points: np.ndarray, data: Dataset, encoding: Encoding
) -> tuple[Encoding, Dataset]:
    """What further units train on: the residuals of a good read-out, or else the coefficients.

    A poor read-out's residuals are rougher than the coefficients themselves. A target's entries
    share one scale, so that negligible ones get no attention.
    """
    exact = exact - exact.mean(axis=0)
    wanted = np.where((size(residuals) < 0.1 * size(exact))[:, None], residuals, exact)
    y = wanted.reshape(len(points), -1)
    spread = np.repeat(size(wanted) + NEGLIGIBLE, wanted.shape[2])
    scale = replace(Scale.of(y, np.zeros(y.shape[1], bool)), spread=spread)
    targets = tuple(Column(str(at)) for at in range(y.shape[1]))
    table = Dataset(points, y, data.columns, targets, False, np.ones(len(points)))
    return replace(encoding, targets=scale), table


def _record(trunk: Trunk, heads: list[Trace], encoding: Encoding, data: Dataset) -> Program:
    """Undo the scaling of `coefficients`, and spread the entries over all the columns."""
    builder, numbers = trunk.builder, encoding.numbers
    inputs, outputs = encoding.inputs, encoding.targets
    builder.stage = "after"
    count, targets, columns = len(numbers), len(data.targets), len(data.columns)
    logged, (left, right) = inputs.logged[numbers], np.triu_indices(count)

    # For target y and inputs a and b, the gradient takes a factor y/a and the Hessian y/(ab), with
    # one in place of whichever is not logged.
    inverse = level = None
    if logged.any():
        ones = Affine(logged * 1.0, 1.0 - logged)
        inverse = functions.reciprocal(builder.add(ones, pick(trunk.x, numbers)))
    if outputs.logged.any():
        level = builder.add(Affine(outputs.logged * 1.0, 1.0 - outputs.logged), trunk.value)
    owners, axes = np.divmod(np.arange(targets * count), count)
    first = _product((level, owners), (inverse, axes))
    owners, entries = np.divmod(np.arange(targets * len(left)), len(left))
    second = _product((first, owners * count + left[entries]), (inverse, right[entries]))
    spread = outputs.spread * (outputs.high > outputs.low)
    slope = spread[:, None] / inputs.spread[numbers]
    constants = slope, slope[:, left] / inputs.spread[numbers[right]]

    results = {"value": trunk.value}
    parts = zip(("gradient", "hessian"), heads, constants, (first, second), strict=True)
    for order, (name, packed, constant, factor) in enumerate(parts, 1):
        packed = packed * constant.ravel()
        index = np.full((targets, *[columns] * order), -1)  # Other columns' derivatives are zero.
        numeric = np.ix_(np.arange(targets), *[numbers] * order)
        index[numeric] = symmetric_positions(targets, count, order)
        results[name] = pick(packed if factor is None else packed * factor, index)
    return builder.finish({name: shaped(result, data) for name, result in results.items()})


def _product(*factors: tuple[Trace | None, np.ndarray]) -> Trace | None:
    """Record the product of each vector's chosen elements. None stands for ones."""
    picked = [pick(vector, index) for vector, index in factors if vector is not None]
    return functools.reduce(operator.mul, picked) if picked else None
