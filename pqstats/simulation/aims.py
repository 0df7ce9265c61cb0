"""A simulated trial's primary aims, by the default analyses, without the tables around them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pqstats.arrays import Array
from pqstats.errors import DataError, listing
from pqstats.regimes.averages import AverageEffects
from pqstats.regimes.probabilities import assignments
from pqstats.regimes.rules import Regime
from pqstats.regimes.scoring import Evaluator
from pqstats.regimes.strata import Strata
from pqstats.reporting.labels import difference_name
from pqstats.reporting.values import ValueFacts
from pqstats.results.values import RegimeValues
from pqstats.simulation.terms import EQUALITY, SCREENING, average_term


@dataclass
class Aims:
    """The terms that are not Q-learning's."""

    averages: dict[str, int]  # each average effect's stage
    regimes: list[str]
    contrasts: dict[str, tuple[str, str]]  # the first regime less the second
    inferior: list[str]  # the regimes that screening must rule out
    by: list[str | None]
    maximize: bool

    def __contains__(self, term: str) -> bool:
        return term in self.averages or bool(self._regimes_in(term))

    def answers(
        self, terms: list[str], strata: Strata, regimes: dict[str, Regime], alpha: float
    ) -> dict[str, Array]:
        """The estimate, SE and interval of these terms, and of any that come with them."""
        answers: dict[str, Array] = {}
        for number in {self.averages[term] for term in terms if term in self.averages}:
            effects, arms = AverageEffects(strata, number), strata.design.coders[number - 1].arms
            names = [
                average_term(number, difference_name(arms[b], arms[a])) for a, b in effects.pairs
            ]
            contrasts = effects.estimates().as_regression().contrasts()
            answers.update(zip(names, contrasts.with_interval(alpha).T))
        if of_regimes := [term for term in terms if term not in self.averages]:
            answers.update(self._of_regimes(of_regimes, strata, regimes, alpha))
        return answers

    def _regimes_in(self, term: str) -> Collection[str]:
        if term in (EQUALITY, SCREENING):
            return self.regimes
        return [term] if term in self.regimes else self.contrasts.get(term, ())

    def _of_regimes(
        self, terms: list[str], strata: Strata, regimes: dict[str, Regime], alpha: float
    ) -> dict[str, Array]:
        names = list(dict.fromkeys(name for term in terms for name in self._regimes_in(term)))
        if absent := [name for name in names if name not in regimes]:
            raise DataError(f"Nobody followed {listing(absent)}.")
        evaluator = Evaluator(strata.design.model, strata.trial, assignments(strata))
        splits = [evaluator.score([regimes[name] for name in names], augmented=True)]
        estimates = evaluator.estimates(splits, None)
        answers: dict[str, Array] = {}
        rows = dict(zip(names, np.eye(len(names))))
        for term in terms:
            if pair := self.contrasts.get(term):
                rows[term] = rows[pair[0]] - rows[pair[1]]
        if wanted := [term for term in terms if term in rows]:
            contrasts = estimates.contrasts(np.transpose([rows[term] for term in wanted]))
            answers.update(zip(wanted, contrasts.with_interval(alpha).T))
        if len(wanted) < len(terms):
            patients = strata.trial.n_patients
            facts = ValueFacts("Y", "aipw", self.maximize, [], patients, 0, 0, 0, False, False)
            values = RegimeValues(names, estimates, evaluator.shared_followers(splits), facts, None)
            if EQUALITY in terms:
                answers[EQUALITY] = _verdict(values.wald_test().pvalue < alpha)
            if SCREENING in terms:
                answers[SCREENING] = _verdict(set(self.inferior).isdisjoint(values.best(alpha)))
        return answers


def _verdict(success: bool) -> Array:
    """A yes or no, as an estimate of 1 or 0 with no SE or interval."""
    return np.array([success, np.nan, np.nan, np.nan])
