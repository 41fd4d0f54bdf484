"""`osculant.identify`."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from osculant.control.comparison import Comparison
from osculant.control.lags import Lags
from osculant.control.reading import read_records
from osculant.control.recipes import KINDS, describe, recipe_of
from osculant.control.records import Records
from osculant.control.search import MAX_REGRESSORS, Options, Search, Trial
from osculant.control.system import System
from osculant.errors import InputError, LimitError, ToleranceError, unknown_name
from osculant.fitting.assembly import assemble
from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.encoding import MARGIN, Encoding, Scale
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.entry import check_options
from osculant.fitting.kinds import taylor
from osculant.fitting.observations import Observations
from osculant.fitting.schedules import Continuation
from osculant.fitting.training import Member, Recipe
from osculant.program import Domain, Program
from osculant.progress import Update, progress, say

_POOR = 0.7  # A free-run error of this many standard deviations explains half the variance.
_SHORT_HORIZON = 10


def identify(
    u: Any,
    y: Any,
    seconds: float | None = None,
    *,
    kind: str = "auto",
    lags: int | tuple[int, int] | None = None,
    delay: Any = None,
    horizon: int | None = None,
    time: Any = None,
    dt: float | None = None,
    seed: int = 0,
    quick: bool = False,
    quiet: bool = False,
) -> System:
    """Identify a plant from its inputs `u` and outputs `y`, each with a row for each sample.

    Lists of arrays or DataFrames are separate records. `time` has their time stamps, which are
    checked and give the sample time `dt`. `kind` is "linear" or one of `fit`'s.

    `lags` (one number, or outputs' and inputs') and `delay` (one, or one for each input) are chosen
    by the free-run error on held-out blocks of time, unless given. `horizon` restarts simulations
    after that many samples, for an unstable or chaotic plant. `seconds` is a limit. Unless it or
    Ctrl-C cuts the search short, the same `seed` gives the same system. `quick` searches little.
    """
    records = read_records(u, y, time, dt)
    return identify_records(records, seconds, kind, lags, delay, horizon, seed, quick, quiet)


def identify_records(
    records: Records,
    seconds: float | None,
    kind: str,
    lags: Any,
    delay: Any,
    horizon: int | None,
    seed: int,
    quick: bool,
    quiet: bool,
) -> System:
    """`identify`, once the signals have been read."""
    check_options("auto", seconds, seed, None, quick)
    options = _options(records, kind, lags, delay, horizon, seed, quick)
    budget, scale = Budget.of(seconds), Scale.of(records.tape, np.zeros(len(records.signals), bool))
    standard, notes = records.standardised(scale.centre, scale.spread), []
    with progress("Identifying", quiet=quiet) as update:
        search = Search(standard, options, budget.part(0.65), update)
        best = search.choose()
        if not (best.error < _POOR or horizon or budget.spent()):
            other = Search(
                standard, replace(options, horizon=_SHORT_HORIZON), budget.part(0.6), update
            )
            if (short := other.choose()).error < min(_POOR, best.error / 2):
                search, best = other, short
                notes.append(
                    "No model follows the whole log in a free run, as with an unstable or chaotic "
                    f"plant. This one is trained and scored {_SHORT_HORIZON} samples ahead."
                )
        if not np.isfinite(best.error):
            raise ToleranceError(
                "Every model diverged on the held-out samples. Try a short `horizon`, another "
                "`kind`, more `seconds` or a longer log."
            )
        networks = search.finish(best, budget.part(0.5 if kind == "taylor" else 0.9))
        model = _model(records, scale, best, networks, options, budget, update)

    held_out, horizon = _held_out(best, scale, records), search.options.horizon
    run = f"{horizon}-step free-run" if horizon else "free-run"
    model = model.replace(figures=held_out.figures("held-out samples, which chose the model", run))
    if best.error >= _POOR:
        notes.append("The model explains little of the held-out outputs. An input may be missing.")
    if budget.was_cut:
        cause = "Ctrl-C" if budget.interrupted.is_set() else "The time limit"
        notes.append(f"{cause} cut the search short. This is the best system so far.")
    for note in () if quiet else notes:
        say(note)
    margin = MARGIN * (scale.high - scale.low)
    domain = Domain(scale.low - margin, scale.high + margin, MARGIN, (scale.low, scale.high))
    signals = records.signals[: records.inputs], records.signals[records.inputs :]
    return System(model, best.lags, *signals, domain, records.limits, records.dt, horizon, held_out)


def _options(
    records: Records, kind: str, lags: Any, delay: Any, horizon: Any, seed: int, quick: bool
) -> Options:
    if kind not in KINDS:
        raise unknown_name("kind", str(kind), KINDS)

    def counts(name: str, given: Any, size: int, least: int) -> Any:
        values = np.ravel(np.array(given, object)).tolist()
        if given is None:
            return None
        if len(values) in (1, size) and all(
            isinstance(v, numbers.Integral) and int(v) >= least for v in values
        ):
            return tuple(map(int, values * (size // len(values))))
        several = f", or {size} of them" if size > 1 else ""
        raise InputError(f"`{name}` must be a whole number from {least}{several}; got {given!r}.")

    lags, delays = counts("lags", lags, 2, 1), counts("delay", delay, records.inputs, 0)
    (horizon,) = counts("horizon", horizon, 1, 1) or (None,)
    least = Lags(lags[0] if lags else 1, lags[1] if lags else 1, delays or (1,) * records.inputs)
    count = len(least.regressors(len(records.signals))[0])
    if count > MAX_REGRESSORS:
        raise LimitError(f"These lags make {count:,} regressors; the limit is {MAX_REGRESSORS}.")
    if 5 * least.depth > records.shortest or 4 * count > len(records):
        raise InputError(
            f"The log is too short for {least}: each record needs {5 * least.depth} samples, and "
            f"all together {4 * count}. Use fewer lags or signals, or log for longer."
        )
    return Options(kind, lags, delays, horizon, int(seed), bool(quick))


def _model(
    records: Records,
    scale: Scale,
    best: Trial,
    networks: list[nn.Module],
    options: Options,
    budget: Budget,
    update: Update,
) -> Program:
    """Record the networks as `fit` does, as a model of the regressors in the user's units."""
    lags, inputs = best.lags, records.inputs
    samples = np.flatnonzero(records.after(lags.depth))
    columns, targets = lags.columns(records.signals), records.signals[inputs:]
    x, y = lags.gather(records.tape, samples), records.y[samples]
    data = Dataset(x, y, columns, targets, False, np.ones(len(x)))
    sides = lags.regressors(len(records.signals))[1], slice(inputs, None)
    scales = [Scale(*(part[channels] for part in vars(scale).values())) for channels in sides]
    encoding = Encoding(scales[0], scales[1], (0,) * len(columns))
    recipe = recipe_of(best.mix, 0) or Recipe(Continuation())
    members = [
        Member(
            network=each,
            recipe=recipe,
            loss=best.error,
            sequel=recipe.schedule,
            errors=(),
            whole=True,
        )
        for each in networks
    ]
    ensemble = Ensemble(recipe, encoding, members, best.error)
    averaged = f", mean of {len(networks)}" if len(networks) > 1 else ""
    model = assemble(ensemble, data).replace(description=describe(best.mix) + averaged)
    if options.kind != "taylor":
        return model
    taylor.check(Observations(data, encoding))
    settings = check_options("taylor", None, options.seed, None, options.quick)
    learned = taylor.learn_derivatives(ensemble, data, settings, budget.part(0.9), update)
    return model.replace(companions={"learned": learned})


def _held_out(best: Trial, scale: Scale, records: Records) -> Comparison:
    """All the folds' comparisons as one, in the user's units."""
    parts, outputs = best.comparisons[::-1], slice(records.inputs, None)
    series = (
        np.concatenate([getattr(each, name) for each in parts]) * scale.spread[outputs]
        + scale.centre[outputs]
        for name in ("measured", "one_step", "free_run")
    )
    return Comparison(parts[0].outputs, np.concatenate([each.samples for each in parts]), *series)
