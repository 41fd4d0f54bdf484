"""Choose logarithms and a recipe by trials on folds of the training rows, then train the winner."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from osculant.fitting.budget import Budget, run_jobs, stretch
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import Encoding
from osculant.fitting.ensemble import Ensemble, without_stalled
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import PRECISE
from osculant.fitting.training import Member, Recipe, train
from osculant.progress import Update

_FOLD_SHARE = 0.15
_SCORED_ROWS = 300  # Folds are added until they hold this many rows, or there are four.
_TELLING_ROWS = 30  # A fold of this size can rule out an entrant whose squared error is
_CLOSE = 2.0  # more than this many times the least.
_DOUBT = (
    1.15  # RMS error by which other logarithms must beat those that the columns' tails suggest.
)
# Sine features roughen the derivatives, so they must gain this much, and again if not blurred.
# A few held-out groups are a noisy judge of that.
_SINE_HANDICAP, _GROUPED_SINE_HANDICAP = 1.04, 1.2
_OUTCLASSED = 0.1  # A winner with this share of the first recipe's error chooses the logs again.
_FAR = 4.0  # Standard deviations.
_OVERFITTED = 1.15  # A trial that ends this far above its least error should have ended there.
_ALLIED = 1.3  # Up to two recipes within this factor of the winner's error add members to it.
_FEW_MEMBERS = 3  # For each ally, and for rows without noise, where more steps gain more.

Bar = tuple[float, float]  # The stretch of the progress bar that some work covers.
Entrant = tuple[Recipe, Encoding]


@dataclass(frozen=True)
class Trial:
    """`absolute` is the RMS error in the targets' own units, over their range.

    `stage` is the one after which the error rose, if it did. Trials rank by `score`, which is the
    ensemble's error with a handicap for sine features.
    """

    ensemble: Ensemble
    stage: int | None
    absolute: float
    score: float


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that steer training."""

    kind: str
    seed: int
    members: int | None
    quick: bool


class Search:
    """The state of one fit. No method sees any rows but `data`."""

    def __init__(self, data: Dataset, options: Options, budget: Budget, update: Update) -> None:
        self.data, self.options, self.budget, self.update = data, options, budget, update
        self.seed = options.seed
        self._tried: dict[tuple[Entrant, int], Member] = {}
        count = int(np.clip(np.ceil(_SCORED_ROWS / (_FOLD_SHARE * len(data))), 1, 4))
        count = 1 if options.quick else max(count, 1 if data.groups is None else 3)
        self.folds = data.folds(_FOLD_SHARE, count, np.random.default_rng([self.seed, 1]))

    def run(self, encodings: Sequence[Encoding], recipes: Sequence[Recipe]) -> Ensemble:
        """The first of the `recipes` chooses among the `encodings`, and then meets the others."""
        first, *others = dict.fromkeys(recipes)
        if self.options.quick:
            recipe = (others[0] if first.scout else first).quicker()
            return self._race([(recipe, encodings[0])], 1.0, (0.0, 1.0))[0].ensemble
        self._hold_out_tails(encodings)

        def coded(recipe: Recipe, bar: Bar) -> tuple[Encoding, float]:
            trials = self._race([(recipe, each) for each in encodings], 0.2, bar)
            best = _best_encoding(trials, encodings[0]).ensemble
            return next(e for e in encodings if e.inputs is best.encoding.inputs), best.error

        def ranked(recipes: Sequence[Recipe], share: float, bar: Bar) -> list[Trial]:
            trials = self._race([(recipe, encoding) for recipe in recipes], share, bar)
            return sorted(trials, key=lambda trial: trial.score)

        encoding, scouted = coded(first, (0.0, 0.1))
        entrants = [first, *others][first.scout :]
        best, *rest = ranked(entrants, 0.45, (0.1, 0.3))
        if best.ensemble.error < _OUTCLASSED * scouted and not self.budget.spent():
            # The first recipe's own error may have hidden the logarithms' effect.
            tried, (encoding, _) = encoding, coded(best.ensemble.recipe, (0.3, 0.35))
            if encoding is not tried:
                best, *rest = ranked(entrants, 0.3, (0.35, 0.4))
        while best.stage is None and (longer := best.ensemble.recipe.longer()):
            if self.budget.spent():
                break
            before, best = best, ranked([best.ensemble.recipe, longer], 0.3, (0.4, 0.5))[0]
            if not best.score < 0.85 * before.score:
                break
        fallback = replace(best.ensemble, members=best.ensemble.members[: self.options.members])
        if self.budget.spent():
            return fallback
        # Folds of few noisy rows cannot tell close recipes apart, and their mean beats each.
        unsure = best.ensemble.error >= PRECISE and len(self.folds) > 1
        allies = [
            trial
            for trial in rest
            if unsure
            and trial.score < _ALLIED * best.score
            and best.ensemble.recipe.can_join(trial.ensemble.recipe)
        ]
        return self._finish([best, *allies[:2]]) or fallback

    def _hold_out_tails(self, encodings: Sequence[Encoding]) -> None:
        """Move into the first fold each row that a log leaves far below the rest of its column.

        A model can swing freely in such a gap, and a random fold would seldom show it.
        """
        if self.data.groups is not None or self.folds[0].sum() < _TELLING_ROWS:
            return
        for scale in (each.inputs for each in encodings):
            far = scale.logged & (scale.centre - scale.low > _FAR * scale.spread)
            rows = self.data.x[:, far].argmin(axis=0)[:_TELLING_ROWS]
            for number, fold in enumerate(self.folds):
                fold[rows] = number == 0

    def _race(self, entrants: Sequence[Entrant], share: float, bar: Bar) -> list[Trial]:
        """In `share` of the time, score the entrants on one fold and the close ones on all."""
        budget, middle = self.budget.part(share), sum(bar) / 2
        self._try(entrants, range(1), budget, (bar[0], middle))
        entrants = [each for each in entrants if (each, 0) in self._tried]
        trials = [self._score(*each, [self._tried[each, 0]]) for each in entrants]
        if self.data.groups is None and self.folds[0].sum() >= _TELLING_ROWS:
            measures = np.array([(trial.score, trial.absolute**2) for trial in trials])
            close = np.flatnonzero((measures <= _CLOSE * measures.min(axis=0)).any(axis=1))
            entrants, trials = [entrants[at] for at in close], [trials[at] for at in close]
        if len(entrants) == 1 or len(self.folds) == 1 or budget.spent():
            return trials
        self._try(entrants, range(1, len(self.folds)), budget, (middle, bar[1]))
        count = 1
        while all((each, count) in self._tried for each in entrants):
            count += 1
        return [
            self._score(*each, [self._tried[each, at] for at in range(count)]) for each in entrants
        ]

    def _try(self, entrants: Sequence[Entrant], folds: range, budget: Budget, bar: Bar) -> None:
        """Train those of these trials that have not been run: the first whatever the clock says."""
        wanted = [(each, at) for at in folds for each in entrants if (each, at) not in self._tried]
        jobs = [
            functools.partial(train, *each, self.data, self.folds[at], [self.seed, 2, at])
            for each, at in wanted
        ]
        members = run_jobs(jobs, budget, stretch(self.update, *bar), "trying models")
        self._tried |= {key: found for key, found in zip(wanted, members, strict=True) if found}

    def _score(self, recipe: Recipe, encoding: Encoding, members: Sequence[Member]) -> Trial:
        encoding = replace(encoding, frequencies=recipe.frequencies)
        stages = max(len(member.errors) for member in members)
        curves = [np.pad(m.errors, (0, stages - len(m.errors)), "edge") for m in members]
        errors = np.mean(curves, axis=0)
        stage = int(errors.argmin()) if errors[-1] > _OVERFITTED * errors.min() else None
        gaps = []
        for member, fold in zip(members, self.folds, strict=False):
            rows = Observations(self.data.take(fold), encoding)
            gaps.append(encoding.targets.restore(rows.predict(member.network)) - rows.data.y)
        ranges = np.ptp(self.data.y, axis=0)
        with np.errstate(over="ignore"):
            absolute = np.sqrt(np.mean((np.concatenate(gaps) / np.where(ranges, ranges, 1)) ** 2))
        error = max(float(errors[-1 if stage is None else stage]), 1e-300)
        handicap = _SINE_HANDICAP if self.data.groups is None else _GROUPED_SINE_HANDICAP
        roughness = 0 if not recipe.frequencies else 1 if recipe.schedule.blur else 2
        ensemble = Ensemble(recipe, encoding, members, error)
        return Trial(ensemble, stage, float(absolute), error * handicap**roughness)

    def _finish(self, winners: Sequence[Trial]) -> Ensemble | None:
        """Train each winner's members on all rows; None if none catches up with its trial."""
        lead, recipes = winners[0].ensemble, []
        for trial in winners:
            recipe, rows = trial.ensemble.recipe, Observations(self.data, lead.encoding)
            schedule = recipe.schedule.final(trial.stage, trial.ensemble.error, rows)
            recipes.append(replace(recipe, schedule=schedule))
        count = _FEW_MEMBERS * len(recipes)
        if len(recipes) == 1:
            count = min(count, lead.recipe.members) if lead.error < PRECISE else lead.recipe.members
        turns = [at % len(recipes) for at in range(self.options.members or count)]
        jobs = [
            functools.partial(
                train, recipes[turn], lead.encoding, self.data, None, [self.seed, 3, at]
            )
            for at, turn in enumerate(turns)
        ]
        results = run_jobs(jobs, self.budget, stretch(self.update, 0.5, 1), str(lead.recipe))
        tried = [max(member.loss for member in trial.ensemble.members) for trial in winners]
        pairs = zip(results, turns, strict=True)
        members = without_stalled(m for m, at in pairs if m and (m.whole or m.loss <= tried[at]))
        return replace(lead, members=members) if members else None


def _best_encoding(trials: Sequence[Trial], likeliest: Encoding) -> Trial:
    """Errors in different units cannot be compared, so targets' logs are judged in their own."""

    def doubt(logged: np.ndarray, usual: np.ndarray) -> float:
        return 1 if np.array_equal(logged, usual) else _DOUBT

    def by_inputs(trial: Trial) -> float:
        return trial.score**0.5 * doubt(
            trial.ensemble.encoding.inputs.logged, likeliest.inputs.logged
        )

    def by_targets(trial: Trial) -> float:
        return trial.absolute * doubt(
            trial.ensemble.encoding.targets.logged, likeliest.targets.logged
        )

    leaders: dict[tuple[bool, ...], Trial] = {}
    for trial in sorted(trials, key=by_inputs):
        leaders.setdefault(tuple(trial.ensemble.encoding.targets.logged), trial)
    return min(leaders.values(), key=by_targets)
