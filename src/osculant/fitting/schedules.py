"""The two ways in which any kind of network is trained.

A schedule's `stages` trains a network in place and yields after each stage, so that the caller can
score it. `final` adapts the schedule to what its trial found.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from osculant.fitting.budget import Budget
from osculant.fitting.observations import Observations
from osculant.fitting.priors import evidence_decay, relevance
from osculant.optim import SOAP, LevenbergMarquardt

PRECISE = 1e-4  # A standardised mean squared error that is the network's own, more than noise.
_ANNEAL_SHARE = 0.4  # Of the time allowed, if the steps would outlast it.
_FEWEST_STEPS = 30  # Taken whatever the clock says, so that there is a model to return.
_BLURRED_ROWS = 8000
_MOST_SCATTER = 0.15  # Least relative error is biased low by 1.5·scatter², here under 3.5 %.


class Stage(NamedTuple):
    """The training loss, and a short schedule with which this network can take in more rows."""

    loss: float
    sequel: Descent | Continuation


@dataclass(frozen=True)
class Descent:
    """SOAP on batches in float32, with a rate that falls linearly to zero.

    With `relative`, a logged target's error is predicted/measured − 1, not the log of that ratio.
    `blur` is the deviation of noise that is added to the sine features. To first order that is a
    penalty on the slopes by them (Bishop, 1995), so fine detail must earn its place.
    """

    steps: int
    decay: float = 0.03
    rate: float = 0.03
    size: int = 512
    relative: bool = False
    blur: float = 0.0
    name: ClassVar[str] = "SOAP"
    patience: ClassVar[int] = 6
    _STAGES: ClassVar[int] = 10

    def stages(
        self, network: nn.Module, rows: Observations, budget: Budget, random: np.random.Generator
    ) -> Iterator[Stage]:
        model, scale = rows.model(network), rows.encoding.targets
        trained = [each for each in model.parameters() if each.requires_grad]
        optimiser = SOAP(trained, self.rate, (0.95, 0.99), 1e-8, self.decay, frequency=40)
        sequel = replace(self, steps=max(self.steps // 3, _FEWEST_STEPS), rate=self.rate / 2)
        spreads = torch.tensor(np.where(scale.logged, scale.spread, 1e-6), dtype=torch.float32)
        window, losses = _ANNEAL_SHARE * budget.left(), []
        for step, batch in zip(range(self.steps), rows.shuffled(self.size, random), strict=False):
            share = min((step + 1) / 20, 1 - step / self.steps)
            if step >= _FEWEST_STEPS:
                if budget.spent():
                    break
                if (left := budget.left()) < share * window:
                    share = left / window
                    budget.hurry()
            optimiser.param_groups[0]["lr"] = self.rate * share
            if self.blur:
                waves = batch.inputs[:, rows.encoding.waves]
                noise = random.standard_normal(tuple(waves.shape), np.float32)
                waves.add_(torch.from_numpy(noise), alpha=self.blur)
            gaps = model(batch.inputs) - batch.targets
            gaps = _ratio_gap(gaps * spreads) / spreads if self.relative else gaps
            loss = (batch.weights * gaps.square()).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            budget.done = step / self.steps
            if (step + 1) * self._STAGES % self.steps < self._STAGES:
                yield Stage(float(np.mean(losses)), sequel)
                losses.clear()
        if losses:
            yield Stage(float(np.mean(losses)), sequel)

    def final(self, stage: int | None, error: float, rows: Observations) -> Descent:
        """End at `stage`, if the trial got worse after it. `error` is the trial's.

        Blur averages out slowly, so on many rows it is given more steps and larger batches.
        """
        growth = np.clip(len(rows) / _BLURRED_ROWS, 1, 2) if self.blur and stage is None else 1
        share = growth if stage is None else (stage + 1) / self._STAGES
        scale = rows.encoding.targets
        scatter = (error * rows.outputs) ** 0.5 * scale.spread[scale.logged]
        relative = len(scatter) and scatter.max() < _MOST_SCATTER and not len(rows.labelled)
        steps = max(round(self.steps * share), _FEWEST_STEPS)
        return replace(self, steps=steps, size=round(self.size * growth), relative=bool(relative))


def _ratio_gap(logs: Tensor) -> Tensor:
    """exp(logs) − 1, continued as a line past a ratio of e so that no row can overflow."""
    return logs.clamp(max=1).expm1() + np.e * (logs - 1).relu()


@dataclass(frozen=True)
class Continuation:
    """Levenberg–Marquardt on all rows in float64, for `steps` at each of `count` weight decays.

    The first is `decay`. Each next one is what the evidence favours, but no less than `fall` times
    the last, so that the network gains detail gradually. Noise makes the decay settle, which ends
    the training unless it is `thorough`. At most `labels` rows of gradient labels take part.
    """

    decay: float = 1e-3
    fall: float = 0.25
    count: int = 15
    steps: int = 10
    labels: int = 500
    sparsity: float = 0.5  # How much faster the features that the network uses little decay.
    thorough: bool = False
    name: ClassVar[str] = "Levenberg–Marquardt"
    patience: ClassVar[int] = 4
    blur: ClassVar[float] = 0.0

    def stages(
        self, network: nn.Module, rows: Observations, budget: Budget, random: np.random.Generator
    ) -> Iterator[Stage]:
        model, batch = rows.model(network.double()), rows.whole(self.labels, random)
        optimiser = LevenbergMarquardt(model, weight_decay=self.decay)
        taken = itertools.count(1)
        for stage in range(self.count):
            decay = optimiser.weight_decay
            with relevance(network, batch, self.sparsity) as scaled:
                for _ in range(self.steps):
                    loss = optimiser.step(*scaled)
                    stopped = next(taken) >= _FEWEST_STEPS // 6 and budget.spent()
                    if stopped or optimiser.converged:
                        break
                favoured = decay if stopped else evidence_decay(model, scaled, decay)
            optimiser.weight_decay = float(np.clip(favoured, decay * self.fall, 10))
            budget.done = (stage + 1) / self.count
            yield Stage(
                loss, replace(self, decay=decay, fall=1.0, count=2, steps=min(self.steps, 15))
            )
            settled = stage >= 4 and 0.85 < optimiser.weight_decay / decay < 1.15
            if stopped or (settled and not self.thorough):
                return

    def final(self, stage: int | None, error: float, rows: Observations) -> Continuation:
        """End at `stage`, if the trial got worse after it. `error` is the trial's."""
        final = replace(self, count=self.count if stage is None else stage + 1, labels=2500)
        if error >= PRECISE:
            return final
        steps = 2 * self.steps if len(rows.labelled) else 7 * self.steps // 2
        return replace(final, fall=min(self.fall, 0.12), steps=steps, thorough=True)
