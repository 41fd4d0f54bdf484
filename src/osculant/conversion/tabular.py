"""Conversion of a model whose rows are vectors, on intervals that cover its whole domain."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from osculant.conversion.calibration import Rows
from osculant.conversion.compensation import compensated
from osculant.conversion.enclosure import Prover
from osculant.conversion.folding import fold
from osculant.conversion.units import by_unit, fit_series, widened
from osculant.program import Apply, Builder, Dense, Node, Program, Trace
from osculant.program.tradeoff import Layer

MAX_ROWS = 4096
PROBES = 2048
PROBE_SHARE = 0.05  # Probes fitted for each calibration row, so that rare inputs count too.
WIDENING = 1.35  # Of a sampled range.


@dataclass(frozen=True)
class _Site:
    """What reaches one function, given the polynomials before it."""

    samples: np.ndarray
    interval: tuple[np.ndarray, np.ndarray]


class TableConverter:
    """Makes the polynomial program for any choice of one degree for each function in the core.

    Each function is calibrated on the polynomials before it, since their errors move its range.
    A dense layer that reads one is refitted to give what it gave in the original.
    With a `prover` the intervals are proven; without, they are sampled over the domain.
    """

    def __init__(self, program: Program, rows: Rows, seed: int, prover: Prover | None) -> None:
        self.program, self.rows = program, rows[:MAX_ROWS]
        self.sites = [
            position
            for position, node in enumerate(program.nodes)
            if node.stage == "core" and isinstance(node.operation, Apply)
        ]
        self.probes = probe_rows(program, self.rows, np.random.default_rng(seed))
        self.prover = prover
        self.layers: dict[tuple[int, ...], tuple[Layer, ...]] = {}
        self._seen: dict[tuple[int, ...], _Site] = {}
        self._refitted: dict[tuple[int, tuple[int, ...]], Node] = {}
        count = round(len(self.rows) * PROBE_SHARE)
        self._fitted = {
            name: np.concatenate([values, self.probes.inputs[name][:count]])
            for name, values in self.rows.inputs.items()
        }
        self._wanted = {
            position: self._values(program.replace(outputs={"y": position}, targets=()))
            for position, node in enumerate(program.nodes)
            if isinstance(node.operation, Dense)
            and node.stage == "core"
            and node.operands[0] in self.sites
            and len(node.shape) == 1
        }

    def convert(self, degrees: tuple[int, ...]) -> Program:
        builder, layers = Builder(), []

        def step(position: int, node: Node, operands: list[Trace]) -> Trace:
            if position in self._wanted:
                key = position, degrees[: bisect.bisect(self.sites, position)]
                if key not in self._refitted:
                    self._refitted[key] = self._refit(position, builder.finish(operands[0]))
                node = self._refitted[key]
            if position not in self.sites:
                return builder.copy(position, node, operands)
            assert isinstance(node.operation, Apply)
            index, function = self.sites.index(position), node.operation.function
            if degrees[:index] not in self._seen:
                self._seen[degrees[:index]] = self._observe(builder.finish(operands[0]), function)
            site, builder.stage = self._seen[degrees[:index]], "core"
            polynomials = fit_series(function, degrees[index], site.samples, site.interval)
            layers.append(polynomials.layer(node.name or f"{function} {index + 1}"))
            return polynomials.record(operands[0], node.name)

        program = fold(builder.rewrite(self.program, step))
        self.layers[degrees] = tuple(layers)
        return program

    def _values(self, prefix: Program) -> np.ndarray:
        return prefix.evaluate(self._fitted)["y"].astype(np.float64)

    def _refit(self, position: int, prefix: Program) -> Node:
        node = self.program.nodes[position]
        assert isinstance(node.operation, Dense)
        layer = compensated(node.operation, self._values(prefix), self._wanted[position])
        return replace(node, operation=layer)

    def _observe(self, prefix: Program, function: str) -> _Site:
        samples, probed = (
            by_unit(prefix.evaluate(r.inputs)["y"]) for r in (self.rows, self.probes)
        )
        seen = np.hstack([samples, probed])
        low, high = seen.min(1), seen.max(1)
        samples = seen[:, : round(samples.shape[1] * (1 + PROBE_SHARE))]
        if self.prover:
            shape = prefix.nodes[prefix.outputs["y"]].shape
            spread = (end.reshape(*shape[:1], *[1] * (len(shape) - 1)) for end in (low, high))
            lowest, highest = self.prover.bounds(fold(prefix), *spread)
            return _Site(samples, (by_unit(lowest[None]).min(1), by_unit(highest[None]).max(1)))
        return _Site(samples, widened(function, (low, high), (low + high) / 2, WIDENING))


def probe_rows(program: Program, rows: Rows, random: np.random.Generator) -> Rows:
    """Rows from all over the domain: calibration rows with a random share of their cells redrawn.

    Half of the redrawn cells go to an end of their range, where units reach their extremes.
    """
    chosen, inputs = rows[random.integers(len(rows), size=PROBES)], {}
    for name, base in chosen.inputs.items():
        domain = program.domains[name]
        place = np.clip(random.uniform(-0.5, 1.5, base.shape), 0, 1)
        fresh = domain.low + place * (domain.high - domain.low)
        for at, column in enumerate(program.columns):
            if column.categories:
                fresh[:, at] = random.integers(len(column.categories), size=PROBES)
        share = random.random((PROBES, *[1] * (base.ndim - 1)))
        inputs[name] = np.where(random.random(base.shape) < share, fresh, base)
    return Rows(inputs)
