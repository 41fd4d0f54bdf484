"""Proven ranges against dense samples and local optimisation."""

import numpy as np
import pytest
from scipy.optimize import minimize

import osculant
from osculant.algebra.functions import FUNCTIONS, apply
from osculant.algebra.operand import concatenate
from osculant.conversion.enclosure import Prover
from osculant.conversion.enclosure.intervals import Interval
from osculant.conversion.enclosure.relaxation import Relaxable
from osculant.errors import ToleranceError, UnsupportedError
from osculant.program import Builder, Chebyshev, Column, Dense, Domain, Gather, Lookup

LOW, HIGH = np.array([0.01, -2, 0]), np.array([50, 3, 2])


def table_model(seed, activation="tanh", gated=False):
    """Logs, sines and a category, then two hidden layers."""
    random, builder = np.random.default_rng(seed), Builder("before")
    x = builder.input("x", (3,))
    positive, signed, code = (builder.add(Gather(np.array(at)), x) for at in ([0], [1], 2))
    scaled = concatenate([apply("log", positive) * 0.25, signed * 0.4], 0)
    waves = apply(
        "sin", builder.add(Gather(np.array([0, 0, 1, 1])), scaled) * random.normal(0, 3, 4)
    )
    hidden = concatenate([scaled, waves, builder.add(Lookup(np.eye(3)), code)], 0)
    builder.stage = "core"

    def dense(x, width):
        weight = random.normal(size=(width, x.shape[0])) / np.sqrt(x.shape[0])
        return builder.add(Dense(weight, random.normal(0, 0.3, width)), x)

    hidden = apply(activation, dense(hidden, 8))
    if gated:
        hidden = hidden * dense(hidden, 8) + hidden
    hidden = apply(activation, dense(hidden, 6))
    return builder.finish(
        dense(hidden, 2),
        columns=(Column("a"), Column("b"), Column("c", categories=("p", "q", "r"))),
        domains={"x": Domain(LOW, HIGH, 0.05)},
    )


def spread_rows(count, seed):
    random = np.random.default_rng(seed)
    place = np.clip(random.uniform(-0.1, 1.1, (count, 2)), 0, 1)
    first = np.clip(LOW[0] * (HIGH[0] / LOW[0]) ** place[:, 0], LOW[0], HIGH[0])
    return np.column_stack([first, -2 + 5 * place[:, 1], random.integers(3, size=count)])


def narrow_rows(count=400):
    """Calibration rows that visit a small part of the domain."""
    random = np.random.default_rng(0)
    return np.column_stack([random.uniform([1, 0], [3, 1], (count, 2)), np.zeros(count)])


def polynomial_inputs(program, rows):
    seen = []

    def step(position, node, operands):
        if isinstance(node.operation, Chebyshev):
            seen.append(operands[0])
        return node.operation.run(*operands)

    program.run({"x": rows}, step)
    return np.hstack(seen)


@pytest.mark.parametrize(
    ("seed", "activation", "gated"), [(0, "tanh", False), (1, "silu", True), (2, "relu", False)]
)
def test_no_row_of_the_domain_leaves_an_interval(seed, activation, gated):
    front = osculant.convert(table_model(seed, activation, gated), narrow_rows(), tolerance=0.015)
    poly = front.best
    assert {f.evidence for f in poly.figures if f.name == "blow-up rate"} == {"proven"}
    rows = spread_rows(50_000, seed)
    reached = abs(polynomial_inputs(poly, rows))
    assert 0.9 < reached.max() <= 1

    start = rows[reached[:, -1].argmax()]
    worst = minimize(
        lambda ab: -abs(polynomial_inputs(poly, np.array([[*ab, start[2]]]))[0, -1]),
        start[:2],
        bounds=list(zip(LOW[:2], HIGH[:2], strict=True)),
    )
    assert -worst.fun <= 1


def test_the_same_seed_gives_the_same_model_and_an_impossible_tolerance_raises():
    first, second = (osculant.convert(table_model(0), narrow_rows()).best for _ in range(2))
    np.testing.assert_array_equal(first(narrow_rows()), second(narrow_rows()))
    front = osculant.convert(table_model(0, "relu"), narrow_rows(), tolerance=1e-9, seconds=1)
    assert len(front) > 0
    with pytest.raises(ToleranceError, match="closest"):
        _ = front.best


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"tan", "step", "sign"}))
def test_intervals_hold_every_value(name):
    random = np.random.default_rng(0)
    centre, radius = random.uniform(1, 7, 200), random.uniform(0, 0.9, 200)
    if name not in ("log", "sqrt", "rsqrt", "reciprocal"):
        centre -= 4
    result = apply(name, Interval(centre, radius))
    values = apply(name, centre + radius * np.linspace(-1, 1, 101)[:, None])
    assert (abs(values - result.centre) <= result.radius + 1e-12).all()


@pytest.mark.parametrize("degree", [1, 2, 7, 63])
def test_lines_enclose_a_rough_polynomial(degree):
    random = np.random.default_rng(degree)
    coefficients = random.normal(size=(degree + 1, 5))
    low, high = np.sort(random.uniform(-1.1, 1.1, (2, 40, 5)).clip(-1, 1), axis=0)
    slope, offset, error = Relaxable(coefficients, (5,)).relax(low, high)
    points = np.linspace(low, high, 999)
    values = np.polynomial.chebyshev.chebval(points, coefficients, tensor=False)
    assert (abs(values - slope * points - offset) <= error + 1e-9).all()


def test_a_feature_of_two_columns_is_not_claimed_as_proven():
    builder = Builder("before")
    x = builder.input("x", (2,))
    product = builder.add(Gather(np.array([0])), x) * builder.add(Gather(np.array([1])), x)
    builder.stage = "core"
    domain = Domain(-np.ones(2), np.ones(2), 0)
    program = builder.finish(apply("tanh", product * 2.0), domains={"x": domain})
    with pytest.raises(UnsupportedError, match="more than one column"):
        Prover(program)
