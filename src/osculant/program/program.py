"""`Program`: the one representation of a model."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from osculant.algebra.arrays import Array, is_tensor, like, namespace, to_numpy
from osculant.algebra.levels import Depth
from osculant.algebra.operand import Value
from osculant.errors import OutsideDomainWarning, listed
from osculant.files import PathLike
from osculant.program import arguments, container, stages, summary, validation
from osculant.program.derivatives.engine import WORTH_COMPILING, Engine
from osculant.program.graph import STAGES, Column, Domain, Figure, Node, Stage
from osculant.program.interpreter import Step, interpret
from osculant.program.operations import Input
from osculant.program.profile import Profile
from osculant.program.tradeoff import Tradeoff

# Elements of the widest node that are computed at a time: NumPy's stay in cache, and torch's
# are enough to share among threads.
BLOCK_ELEMENTS = {"numpy": 2**16, "torch": 2**22}


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An immutable graph of operations from named inputs to named outputs.

    Call it on rows: `model(X)`, or `model(**inputs)` if it has several inputs. A model of a table
    also takes a DataFrame or a mapping of columns, which are matched to `columns` by name.
    `targets` names its outputs, `domains` bounds its inputs and `figures` states its errors.
    `companions` are further programs of the same inputs that are stored with it, such as the ends
    of a prediction interval. A model of text carries its `tokenizer`, as Hugging Face's JSON.
    `profile` sums up the calibration rows, for the checks and forecasts of encrypted use.
    A converted program's `tradeoff` is the front that it was chosen from.
    """

    nodes: tuple[Node, ...]
    outputs: dict[str, int]
    domains: dict[str, Domain] = field(default_factory=dict)
    columns: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    figures: tuple[Figure, ...] = ()
    description: str = ""
    companions: dict[str, Program] = field(default_factory=dict)
    tokenizer: str = ""
    profile: Profile | None = None
    tradeoff: Tradeoff | None = None

    def __post_init__(self) -> None:
        validation.check(self)

    def __call__(self, rows: Any = None, /, **named: Any) -> Any:
        """Predict. Arrays give arrays and tensors tensors; several outputs come as a dictionary.

        Float32 rows are computed in float32 and all others in float64. Rows outside the domain
        are predicted too, with an `OutsideDomainWarning`; `outside` says which they are. Rows on
        which a converted network's polynomials blow up raise that warning as well.
        """
        inputs = arguments.read(self, rows, named)
        arguments.warn_outside(self, inputs)
        results, blown_up = self.evaluate_watched(inputs)
        if blown_up.any():
            warnings.warn(
                f"The polynomials blew up on rows {listed(np.flatnonzero(blown_up))}, so their "
                "results are wrong. Convert again with such rows among the calibration rows.",
                OutsideDomainWarning,
                stacklevel=2,
            )
        return results if len(results) > 1 else next(iter(results.values()))

    def outside(self, rows: Any = None, /, **named: Any) -> np.ndarray:
        """Mark the rows that are outside the domain, where the stated errors do not hold."""
        return arguments.outside(self, arguments.read(self, rows, named))

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run on floating-point arrays or tensors, unchecked, a block of rows at a time."""
        first = next(iter(inputs.values()))
        program, library = self.cast(first), namespace(first)
        widest = max(math.prod(node.shape) for node in self.nodes)
        size = max(1, BLOCK_ELEMENTS[library.__name__] // widest)
        with np.errstate(all="ignore"):  # Far outside its domain a model may give inf or NaN.
            blocks = [
                program.run({name: rows[start : start + size] for name, rows in inputs.items()})
                for start in range(0, max(len(first), 1), size)
            ]
        return {name: library.concatenate([b[name] for b in blocks]) for name in self.outputs}

    def evaluate_watched(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], np.ndarray]:
        """`evaluate`, and mark the rows that blew up.

        A table model's intervals cover its whole domain, so only a network's rows can.
        """
        marks = np.zeros(len(next(iter(inputs.values()))), bool)
        if self.columns:
            return self._evaluate_table(inputs), marks
        if self.profile is None or self.profile.limits is None:
            return self.evaluate(inputs), marks
        results = self._with_core_outputs.evaluate(inputs)
        for name in self.profile.output_ranges:
            if (values := results.get(f"watched {name}")) is not None:
                marks |= self.profile.blown_up(name, to_numpy(values))
        return {name: results[name] for name in self.outputs}, marks

    def _evaluate_table(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """`evaluate`, in machine code if there are rows enough to repay compiling it."""
        (rows,), engine = inputs.values(), Engine.of(self)
        if is_tensor(rows) or not engine.repays(self, len(rows), "value", WORTH_COMPILING):
            return self.evaluate(inputs)
        (found,), _ = engine.differentiate(self, engine.layout.join(inputs), "value", True)
        return (
            engine.layout.split(found)
            if len(self.outputs) > 1
            else dict.fromkeys(self.outputs, found)
        )

    @functools.cached_property
    def _with_core_outputs(self) -> Program:
        core = stages.crossing(self.nodes, self.outputs, STAGES.index("after"))
        watched = {f"watched {name}": position for name, position in core.items()}
        return self.replace(outputs=self.outputs | watched, targets=())

    def run(self, inputs: Mapping[str, Value], step: Step | None = None) -> dict[str, Value]:
        """Interpret the program on operands of any kind. Tensors need `cast` first."""
        known = {position: inputs[name] for name, position in self.inputs.items()}
        results = interpret(self.nodes, known, list(self.outputs.values()), step)
        return dict(zip(self.outputs, results, strict=True))

    @functools.cached_property
    def inputs(self) -> dict[str, int]:
        """The position of each input's node."""
        return {n.name: at for at, n in enumerate(self.nodes) if isinstance(n.operation, Input)}

    @property
    def is_polynomial(self) -> bool:
        """Whether the core has only sums and products, and so can run encrypted."""
        return all(node.operation.polynomial for node in self.nodes if node.stage == "core")

    @property
    def depth(self) -> int:
        """Levels that the core spends, products with constants included. It must be polynomial."""
        core, tally = self.stage("core"), Counter[str]()
        results = core.run({name: Depth(0, tally) for name in core.inputs})
        return max(result.levels for result in results.values())

    def stage(self, stage: Stage) -> Program:
        """Return one stage alone, with none of the others' constants.

        Each stage's outputs are the next one's inputs, by name. "before" keeps the domain and
        the columns, "after" the targets and the figures.
        """
        nodes, outputs = stages.extract(self.nodes, self.outputs, stage)
        if stage == "before":
            return Program(nodes, outputs, self.domains, self.columns, tokenizer=self.tokenizer)
        if stage == "after":
            return Program(nodes, outputs, targets=self.targets, figures=self.figures)
        return Program(nodes, outputs)

    def replace(self, **changes: Any) -> Program:
        """Return a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def map_constants(self, change: Callable[[Array], Array]) -> Program:
        """Return a copy with `change`, which must keep shapes, applied to each constant.

        It may turn them into trainable tensors, so the copy is not checked again.
        """
        changed = object.__new__(Program)
        changed.__dict__.update(self._fields())
        changed.__dict__["nodes"] = tuple(
            msgspec.structs.replace(node, operation=node.operation.map_constants(change))
            for node in self.nodes
        )
        return changed

    def cast(self, model: Array) -> Program:
        """Return the program with constants of the library, type and device of `model`."""
        key = f"_cast {model.dtype} {model.device}"
        if key not in self.__dict__:
            self.__dict__[key] = self.map_constants(lambda constant: like(constant, model))
        return self.__dict__[key]

    def save(self, path: PathLike) -> None:
        """Write an `.osc` file, whole or not at all."""
        container.save(path, "model", self)

    def info(self) -> dict[str, Any]:
        """Describe the inputs, domain, outputs, size and stated errors as plain data."""
        return summary.describe(self)

    def __str__(self) -> str:
        return summary.render(self.info())

    def __repr__(self) -> str:
        return f"<Program: {self.description or f'{len(self.nodes)} nodes'}>"

    def __getstate__(self) -> dict[str, Any]:
        """Leave caches behind when an executor or `copy` takes the program."""
        return self._fields()

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}


def load(path: PathLike) -> Program:
    """Read an `.osc` file. Loading runs no code from the file."""
    return container.load(path, "model", Program)
