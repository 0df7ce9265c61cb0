"""The values of regimes, and the contrasts between them."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.checks import check_choice, check_count
from pqstats.design.arguments import per_stage
from pqstats.errors import listing
from pqstats.estimation.resamples import draw_folds, split_count
from pqstats.fitting import refit_estimator
from pqstats.regimes.probabilities import assignments
from pqstats.regimes.rules import Regime, Rules, embedded, on_cells, read_rules
from pqstats.regimes.scoring import Evaluator, Scored
from pqstats.regimes.strata import Strata
from pqstats.reporting.numbers import decimals_for
from pqstats.results.hypotheses import contrast_table
from pqstats.results.source import Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEARNED = "learned regime"


class RegimeValues:
    """Mean outcomes under some regimes. It prints as its `table`.

    Attributes
    ----------
    names : list of str
        The regimes.
    outcome : str
        What is averaged.
    """

    def __init__(
        self, names: list[str], outcome: str, evaluator: Evaluator, splits: list[list[Scored]]
    ) -> None:
        self.names, self.outcome, self._evaluator, self._splits = names, outcome, evaluator, splits

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per regime: the patients `n` who followed it, `estimate`, `se` and interval."""
        contrasts = self._evaluator.contrasts(self._splits, np.eye(len(self.names)))
        table = contrast_table(contrasts, alpha, pd.Index(self.names, name="regime"), pvalues=False)
        followers = np.mean(
            [[scored.followers for scored in split] for split in self._splits], axis=0
        )
        table.insert(0, "n", followers.round().astype(int))
        return table

    def contrasts(self, reference: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Differences between regimes, with SEs, intervals and unadjusted p-values.

        Parameters
        ----------
        reference : str, optional
            The regime to subtract from each of the others. By default, every pair is compared.
        alpha : float
            Intervals are at level 1 - `alpha`.
        """
        count = len(self.names)
        if count < 2:
            raise ValueError("Contrasts need two regimes or more; name one to compare with.")
        pairs = list(combinations(range(count), 2))
        if reference is not None:
            if reference not in self.names:
                raise ValueError(f"{reference!r} is not among the regimes: {listing(self.names)}.")
            base = self.names.index(reference)
            pairs = [(other, base) for other in range(count) if other != base]
        first, second = np.transpose(pairs)
        contrasts = self._evaluator.contrasts(
            self._splits, np.eye(count)[first] - np.eye(count)[second]
        )
        names = [f"({name})" if "=" in str(name) else name for name in self.names]
        index = pd.Index([f"{names[a]} - {names[b]}" for a, b in pairs], name="contrast")
        return contrast_table(contrasts, alpha, index)

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """Plot each regime's value with its interval."""
        from pqstats.reporting.plots.values import plot_regimes

        return plot_regimes(self.table(alpha), self.outcome, alpha, ax)

    def __repr__(self) -> str:
        return self._rounded().to_string()

    def _repr_html_(self) -> str:
        return self._rounded().to_html()

    def _rounded(self) -> pd.DataFrame:
        table = self.table()
        return table.round(int(decimals_for(table.se.to_numpy()).max())).rename_axis(None)


def given_values(source: Source, regimes: Any, method: str, by: Any) -> RegimeValues:
    return _values(source, *_prepare(source, by, _read(source, regimes), []), method)


def embedded_values(source: Source, method: str, by: Any) -> RegimeValues:
    strata = Strata(source.study.design, source.study.table, by, [])
    return _values(source, strata, embedded(strata), method)


def cross_fitted_values(
    source: Source, against: Any, folds: int, seed: int, by: Any
) -> RegimeValues:
    trial, fit = source.study.design.trial, source.record
    rng = np.random.default_rng(check_count("seed", seed, 0))
    check_count("folds", folds, 2, min(trial.n_units, 50))
    unit, used = trial.units(), trial.on_patients(trial.stages[-1].eligible[0])
    drawn = [
        draw_folds(unit, used, folds, rng) for _ in range(split_count(trial.n_patients, most=10))
    ]
    strata, others = _prepare(source, by, {} if against is None else _read(source, against), drawn)
    evaluator = Evaluator(strata.design.model, strata.trial, assignments(strata))
    fold = np.array([split[strata.first] for split in drawn])
    splits = evaluator.cross_fit(refit_estimator(fit), fold, [*others.values()])
    return RegimeValues([LEARNED, *others], source.model.endog_names, evaluator, splits)


def _read(source: Source, regimes: Any) -> dict[str, Rules]:
    design, table = source.study.design, source.study.table
    if isinstance(regimes, Mapping):
        if not regimes:
            raise ValueError("regimes is empty. Name at least one regime.")
        return {name: read_rules(design, table, entries) for name, entries in regimes.items()}
    rules = read_rules(design, table, regimes)
    words = [
        f"{coder.treatment} {'by rule' if callable(entry) or np.ndim(entry) else f'= {entry}'}"
        for coder, entry in zip(design.coders, per_stage("A regime", regimes, len(rules)))
    ]
    return {"; ".join(words): rules}


def _prepare(
    source: Source, by: Any, named: dict[str, Rules], folds: list[Array]
) -> tuple[Strata, dict[str, Regime]]:
    """Cells whose rows agree in their folds and in the regimes' arms, and the regimes on them."""
    arms = [
        rule + 1 for rules in named.values() for rule in rules.values() if not isinstance(rule, int)
    ]
    strata = Strata(source.study.design, source.study.table, by, [*folds, *arms])
    return strata, {name: on_cells(strata, rules) for name, rules in named.items()}


def _values(
    source: Source, strata: Strata, regimes: dict[str, Regime], method: str
) -> RegimeValues:
    check_choice("method", method, ("aipw", "ipw"))
    evaluator = Evaluator(strata.design.model, strata.trial, assignments(strata))
    scored = [evaluator.score(regime, method == "aipw") for regime in regimes.values()]
    return RegimeValues(list(regimes), source.model.endog_names, evaluator, [scored])
