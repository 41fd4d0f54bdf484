"""From checked rows to a finished model: hold out, search, state the errors, and record."""

from dataclasses import dataclass

import numpy as np

from osculant.errors import InputError, listed
from osculant.fitting import figures, intervals
from osculant.fitting.assembly import assemble
from osculant.fitting.budget import Budget, stretch
from osculant.fitting.dataset import HELD_OUT_SHARE, Dataset
from osculant.fitting.encoding import candidate_encodings
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.kinds import KINDS
from osculant.fitting.observations import Observations
from osculant.fitting.scoring import MOST_FOLDS, Scored, score
from osculant.fitting.search import Options, Search
from osculant.program import Figure, Program
from osculant.progress import Update

_WORTH_JOINING = 0.05  # Held-out rows that are a smaller share of all are never trained on.


@dataclass(frozen=True)
class Result:
    """A model, the rows behind its figures with their predictions, and notes for its user."""

    model: Program
    scored: Scored
    notes: list[str]


def fit_dataset(data: Dataset, options: Options, budget: Budget, update: Update) -> Result:
    """Fit a model. The first fold of held-out rows takes no part in any choice but the scales."""
    kind, encodings = KINDS[options.kind], candidate_encodings(data)
    if not len(encodings[0].owners):
        raise InputError("Every input has one value in all rows. Add an input that varies.")
    folds = data.folds(HELD_OUT_SHARE, MOST_FOLDS, np.random.default_rng([options.seed, 0]))
    held_out, rows = data.take(folds[0]), Observations(data.take(~folds[0]), encodings[0])
    kind.check(rows)

    share = 0.5 if kind.learn else 0.75
    search = Search(rows.data, options, budget.part(share), stretch(update, 0, 0.6))
    ensemble = tested = search.run(encodings, kind.recipes(rows))
    joined = len(held_out) >= _WORTH_JOINING * len(data) and not budget.spent()
    if joined:
        ensemble = tested.resumed(data, options.seed, budget.part(0.7), stretch(update, 0.6, 0.7))
    model, notes = assemble(ensemble, data), _logs(ensemble, data)
    companions: dict[str, Program] = {}
    if kind.learn:
        work = budget.part(0.7), stretch(update, 0.7, 0.8)
        companions["learned"] = kind.learn(ensemble, rows.data, options, *work)
    scored = score(tested, data, folds, options, budget.part(0.8), stretch(update, 0.8, 1))

    stated = figures.validation_figures(scored, data, joined)
    widths = intervals.calibrate(scored.scores)
    if ensemble.encoding.frequencies and data.groups is None:
        notes.append(
            "Sine features lowered the error, so the derivatives follow fine detail. If the rows "
            "come in batches (rigs, runs), name their column as the group to get the trend instead."
        )
    if widths is None:
        notes.append(
            f"Only {len(scored.rows)} rows could be held out, so the stated error is rough and "
            "there is no prediction interval."
        )
    else:
        companions |= intervals.ends(ensemble, widths, data)
        detail = f"%; calibrated on {len(scored.rows):,} held-out rows"
        stated.append(Figure("prediction interval level", 100 * intervals.LEVEL, "sampled", detail))
    if slopes := figures.gradient_figure(ensemble, scored.rows, data):
        stated.append(slopes)
    if kind.learn:
        stated += figures.gap_figures(model, companions["learned"], held_out, data)
    if budget.was_cut:
        cause = "Ctrl-C" if budget.interrupted.is_set() else "The time limit"
        notes.append(f"{cause} cut the fit short. This is the best so far; a rerun may differ.")
    model = model.replace(figures=tuple(stated), companions=companions)
    return Result(model, scored, notes)


def _logs(ensemble: Ensemble, data: Dataset) -> list[str]:
    logged = np.r_[ensemble.encoding.inputs.logged, ensemble.encoding.targets.logged]
    names = [c.name for c, log in zip(data.columns + data.targets, logged, strict=True) if log]
    return [f"The model takes logarithms of {listed(names, 60)} itself."] if names else []
