"""The kinds of model. Each offers the recipes that are worth a trial on some rows."""

from collections.abc import Callable
from dataclasses import dataclass

from osculant.fitting.budget import Budget
from osculant.fitting.dataset import Dataset
from osculant.fitting.ensemble import Ensemble
from osculant.fitting.kinds import evolved, pi, smooth, taylor
from osculant.fitting.observations import Observations
from osculant.fitting.search import Options
from osculant.fitting.training import Recipe
from osculant.program import Program
from osculant.progress import Update


@dataclass(frozen=True)
class Kind:
    """The first of the `recipes` also chooses the logarithms. `learn` trains a companion that
    gives derivatives, and `check` refuses rows that the kind cannot take, before any work.
    """

    recipes: Callable[[Observations], list[Recipe]]
    learn: Callable[[Ensemble, Dataset, Options, Budget, Update], Program] | None = None
    check: Callable[[Observations], None] = lambda rows: None


# A Taylor network's values are a smooth model's, and evolved features are less accurate than the
# smooth recipes, so "auto" spends its trials on the other two kinds.
KINDS = {
    "auto": Kind(lambda rows: smooth.recipes(rows) + pi.recipes(rows)[:1]),
    "smooth": Kind(smooth.recipes),
    "taylor": Kind(smooth.recipes, taylor.learn_derivatives, taylor.check),
    "pi": Kind(pi.recipes),
    "evolved": Kind(evolved.recipes),
}
