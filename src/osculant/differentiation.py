"""Exact derivatives of a model's own prediction by its inputs."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from osculant.algebra.arrays import Array, is_tensor, like, namespace, to_numpy
from osculant.errors import InputError, LimitError, UnsupportedError, unknown_name
from osculant.program import Program, arguments
from osculant.program.derivatives import general
from osculant.program.derivatives.engine import WORTH_COMPILING, WORTH_FOLDING, Engine
from osculant.program.derivatives.layout import Goal, Layout, allocate

Compiled: TypeAlias = bool | Literal["auto"]

MAX_ORDER = 256
_GOALS: dict[object, Goal] = {0: "value", 1: "gradient", 2: "hessian"}


@dataclass(eq=False, slots=True)
class Derivatives:
    """A prediction and its derivatives; those above the order that was asked for are None.

    `outside` marks rows outside the domain. `estimated` is true of learned derivatives.
    """

    outside: np.ndarray
    value: Any
    gradient: Any = None
    hessian: Any = None
    estimated: bool = False


def derivatives(
    model: Any,
    rows: Any = None,
    /,
    order: int = 2,
    *,
    method: Literal["exact", "learned"] = "exact",
    compiled: Compiled = True,
    **named: Any,
) -> Derivatives:
    """Return the value, gradient and Hessian of a `Program` or a torch module at each row.

    Rows are given as to the model itself. The gradient has the value's shape plus that of a row,
    and the Hessian that of a row once more. `method="learned"` reads a Taylor network's own
    estimates. `compiled=False` stays in NumPy, and "auto" compiles only if this one call repays it.
    """
    if not isinstance(order, Hashable) or (goal := _GOALS.get(order)) is None:
        raise InputError(f"order is {order!r}; use 0, 1 or 2, or call `taylor_coefficients`.")
    if method == "exact":
        program, inputs, results, outside = _exact(model, rows, named, goal, compiled)
    elif method == "learned":
        learned = _learned(model, int(order))
        program, inputs, (found,), outside = _exact(learned, rows, named, "value", compiled)
        results = list(found.values()) if order else [found]
    else:
        raise InputError(f"method is {method!r}; use 'exact' or 'learned'.")
    if outside is None:
        outside = arguments.warn_outside(program, inputs)
    return Derivatives(outside, *results, estimated=method == "learned")  # type: ignore[misc]


def laplacian(model: Any, rows: Any = None, /, *, compiled: Compiled = True, **named: Any) -> Any:
    """Return the trace of the Hessian, shaped like the value, without forming the Hessian."""
    program, inputs, results, outside = _exact(model, rows, named, "laplacian", compiled)
    if outside is None:
        arguments.warn_outside(program, inputs)
    return results[-1]


def taylor_coefficients(model: Any, rows: Any, /, direction: Any, order: int) -> Any:
    """Return c_0 … c_order on a last axis, where model(rows + t·direction) = Σ c_k·t^k.

    `direction` is shaped like one row or like all of them, or it names a table's columns, of which
    the others stay fixed. For a model with several inputs, both arguments map names to arrays.
    """
    if not isinstance(order, numbers.Integral) or order < 0:
        raise InputError(f"order is {order!r}; use a whole number from 0.")
    if order > MAX_ORDER:
        raise LimitError(f"order is {order}; the limit is {MAX_ORDER}.")
    program = _program(model, rows)
    several = len(program.inputs) > 1 and isinstance(rows, Mapping)
    inputs = arguments.read(program, *((None, rows) if several else (rows, {})))
    arguments.warn_outside(program, inputs)
    layout = Engine.of(program).layout
    if program.columns and hasattr(direction, "keys"):
        direction = _along_columns(program, dict(direction))
    directions = layout.join(_directions(inputs, direction))
    found = general.taylor_coefficients(program, layout, layout.join(inputs), directions, order)
    return _returned(layout, [found], inputs)[0]


@dataclass(frozen=True, eq=False)
class Quadratic:
    """q(x) = value + slope·s + ½·s·curvature·s, where s = x − point. Its arrays are NumPy's."""

    point: np.ndarray
    value: float
    slope: np.ndarray
    curvature: np.ndarray
    loss: Program | None = field(default=None, repr=False)

    def __call__(self, x: Any) -> Any:
        """Evaluate at a point, or at each of a stack of them. Named columns are matched by name."""
        if self.loss and hasattr(x, "keys"):
            (rows,) = arguments.read(self.loss, dict(x)).values()
            x = rows if any(map(np.ndim, dict(x).values())) else rows[0]
        x, size = _finite(x, "x"), self.point.size
        stack = x.shape[: x.ndim - self.point.ndim]
        if x.shape != stack + self.point.shape:
            raise InputError(f"x has shape {x.shape}; it must end in {self.point.shape}.")
        step = (x - self.point).reshape(*stack, size)
        mean_slope = self.slope.ravel() + step @ self.curvature.reshape(size, size) / 2
        return self.value + (mean_slope * step).sum(-1)


def local_quadratic(loss: Any, point: Any) -> Quadratic:
    """Return the second-order Taylor model of a scalar loss at one point, in float64.

    `loss` is a `Program` or a torch module, of which `point` is one row, or any function from a
    tensor shaped like `point` to a tensor of one element.
    """
    if callable(loss) and not isinstance(loss, Program) and not hasattr(loss, "named_parameters"):
        program, at = None, _finite(point, "point")
        value, slope, curvature = _by_autograd(loss, at)
    else:
        rows = dict(point) if hasattr(point, "keys") else to_numpy(point)[None]
        program = _program(loss, rows)
        (rows,) = arguments.read(program, rows).values()
        if (count := len(rows) * Engine.of(program).layout.output_size) != 1:
            raise InputError(f"The loss has {count} values at this point; it must have one.")
        at = rows[0].astype(np.float64)
        jet = derivatives(program, at[None], compiled=False)
        value, slope, curvature = jet.value, jet.gradient, jet.hessian
    slope, curvature = slope.reshape(at.shape), curvature.reshape(at.shape * 2)
    return Quadratic(at, value.item(), slope, curvature, program)


def _by_autograd(loss: Callable[[Any], Any], point: np.ndarray) -> list[np.ndarray]:
    import torch

    allocate(point[None], [point.shape * 2])  # Refuses a curvature past the limit of size.
    x = torch.tensor(point, requires_grad=True)
    with torch.enable_grad():
        value = loss(x)
    if not is_tensor(value) or value.numel() != 1 or not value.requires_grad:
        raise InputError("The loss must return one number, computed by torch from its argument.")
    slope = torch.autograd.functional.jacobian(loss, x)
    return [to_numpy(part) for part in (value, slope, torch.autograd.functional.hessian(loss, x))]


def _exact(
    model: Any, rows: Any, named: Mapping[str, Any], goal: Goal, compiled: Compiled
) -> tuple[Program, dict[str, Array], list[Any], np.ndarray | None]:
    """Return the program, its inputs, the results and, if no row is outside, marks that say so."""
    program = model if isinstance(model, Program) else _program(model, named or rows)
    engine = Engine.of(program)
    layout = engine.layout
    # The compiled path checks each number as it loads it, which saves a one-row call most time.
    inputs = None if not named and layout.is_flat(rows) else arguments.read(program, rows, named)
    flat = rows if inputs is None else layout.join(inputs)
    if compiled == "auto" or program is not model:
        start = WORTH_COMPILING if compiled == "auto" else WORTH_FOLDING
        compiled = bool(compiled) and engine.repays(program, len(flat), goal, start)
    try:
        results, marks = engine.differentiate(program, flat, goal, compiled)
    except InputError:  # Let the model name the row, as the engine has only seen a part of them.
        program.evaluate(arguments.read(program, rows, named))
        raise
    if inputs is None:
        inputs = arguments.read(program, rows) if marks is None else {}
    if inputs or len(layout.outputs) > 1:
        results = _returned(layout, results, inputs)
    return program, inputs, results, marks


def _program(model: Any, example: Any) -> Program:
    if isinstance(model, Program):
        return model
    if not hasattr(model, "named_parameters"):
        raise InputError(
            f"The model is a {type(model).__name__}. Pass a Program (`osculant.load` reads one) or "
            "a torch.nn.Module."
        )
    from osculant.capturing import capture

    return capture(model, example)


def _learned(model: Any, order: int) -> Program:
    """Return the program whose outputs are the learned derivatives up to `order`."""
    if not isinstance(model, Program) or "learned" not in model.companions:
        raise UnsupportedError(
            "This model has no learned derivatives. Fit one with kind='taylor', or leave `method` "
            "out for exact ones."
        )
    engine = Engine.of(model)
    if order not in engine.learned:
        companion, names = model.companions["learned"], list(_GOALS.values())
        layout = Layout(companion)
        shapes = [layout.outputs.get(name) for name in names]
        if layout.inputs != engine.layout.inputs or shapes != engine.layout.shapes["hessian"]:
            raise InputError("The learned derivatives do not fit this model. Fit it again.")
        engine.learned[order] = companion.replace(
            outputs={name: companion.outputs[name] for name in names[: order + 1]},
            columns=model.columns,
            domains=model.domains,
            targets=(),
        )
    return engine.learned[order]


def _returned(layout: Layout, results: list[np.ndarray], inputs: Mapping[str, Array]) -> list[Any]:
    """Give results the library and device of the inputs, and the names of several outputs."""
    if inputs and is_tensor(first := next(iter(inputs.values()))):
        results = [namespace(first).from_numpy(result).to(first.device) for result in results]
    return [layout.split(result) for result in results]


def _finite(given: Any, name: str) -> np.ndarray:
    """Return a copy in float64."""
    with contextlib.suppress(TypeError, ValueError):
        values = to_numpy(given).astype(np.float64, casting="same_kind")
        if np.isfinite(values).all():
            return values
    raise InputError(f"{name} must be an array of finite numbers.")


def _along_columns(program: Program, steps: Mapping[Any, Any]) -> np.ndarray:
    names = [column.name for column in program.columns]
    for name in steps.keys() - names:
        raise unknown_name("column", str(name), names)
    parts = [_finite(steps.get(name, 0), "direction") for name in names]
    if len({part.shape for part in parts} - {()}) > 1:
        raise InputError("The columns of direction differ in length. Give one value a row.")
    return np.stack(np.broadcast_arrays(*parts), -1)


def _directions(inputs: Mapping[str, Array], direction: Any) -> dict[str, np.ndarray]:
    given = direction if isinstance(direction, Mapping) else dict.fromkeys(inputs, direction)
    if given.keys() != inputs.keys():
        raise InputError(f"direction must be an array, or map each of {list(inputs)} to one.")
    found = {}
    for name, rows in inputs.items():
        values, shape = _finite(given[name], "direction"), tuple(rows.shape)
        if math.prod(shape[1:]) == 1 and values.size in (1, shape[0]):
            values = values.reshape(-1, *shape[1:])
        if values.shape not in (shape, shape[1:], (1, *shape[1:])):
            raise InputError(f"direction has shape {values.shape}; use {shape[1:]} or {shape}.")
        found[name] = np.broadcast_to(like(values, to_numpy(rows)), shape)
    return found
