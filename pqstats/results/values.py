"""The values of regimes, and the contrasts between them."""

from __future__ import annotations

from collections import Counter
from itertools import combinations, compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults

from pqstats.arrays import ALL, Array
from pqstats.checks import check_alpha, check_choice
from pqstats.errors import DataError, listing
from pqstats.estimation.links import Link
from pqstats.inference.joint import joint_test
from pqstats.inference.multiplicity import MaxT, could_be_best
from pqstats.inference.ranges import BoundedDifferences, Means
from pqstats.inference.uncertainty import Inference
from pqstats.reporting.numbers import decimals_for
from pqstats.reporting.values import ValueFacts, ValuesSummary
from pqstats.results.hypotheses import contrast_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pqstats.reporting.summary import Summary

# An eigenvalue of the shared followers below this share of a regime's followers is rounding error.
SINGULAR = 1e-10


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
        self,
        names: list[str],
        inference: Inference,
        shared: Array,
        facts: ValueFacts,
        link: Link | None,
    ) -> None:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"Two regimes are named {listing(repeated[:1])}. Rename one.")
        self.names, self.outcome, self._facts, self._link = names, facts.outcome, facts, link
        self._inference, self._shared_followers = inference, shared

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per regime: the patients `n` who followed it, `estimate`, `se` and interval."""
        means = Means.of(self._inference.contrasts(), self._link)
        table = contrast_table(means, alpha, self._index, pvalues=False)
        table.insert(0, "n", self._shared_followers.diagonal().round().astype(int))
        return table

    def cov_params(self) -> pd.DataFrame:
        """The values' covariance. Regimes share patients, so it can be singular."""
        return pd.DataFrame(self._inference.covariance(), self._index, self._index)

    def contrasts(
        self, reference: str | None = None, alpha: float = 0.05, *, adjust: str | None = None
    ) -> pd.DataFrame:
        """Differences between regimes, with SEs, intervals and p-values.

        Parameters
        ----------
        reference : str, optional
            The regime to subtract from each of the others. By default, every pair is compared.
        alpha : float
            Intervals are at level 1 - `alpha`.
        adjust : {None, "max-t"}
            With "max-t", the intervals and p-values hold for all rows at once.
        """
        count = self._count_to_compare()
        check_alpha(alpha)
        pairs = list(combinations(range(count), 2))
        if reference is not None:
            if reference not in self.names:
                raise ValueError(f"{reference!r} is not among the regimes: {listing(self.names)}.")
            base = self.names.index(reference)
            pairs = [(other, base) for other in range(count) if other != base]
        first, second = np.transpose(pairs)
        rows = np.eye(count)[first] - np.eye(count)[second]
        contrasts = BoundedDifferences.of(self._inference.contrasts(rows.T), self._link)
        names = [f"({name})" if "=" in str(name) else name for name in self.names]
        index = pd.Index([f"{names[a]} - {names[b]}" for a, b in pairs], name="contrast")
        if adjust is None:
            return contrast_table(contrasts, alpha, index)
        check_choice("adjust", adjust, ("max-t",))
        family = MaxT(self._inference.covariance(), rows, sides=2)
        table = contrast_table(contrasts, family.level(alpha), index, pvalues=False)
        table["pvalue"] = family.adjusted(contrasts.pvalues())
        return table

    def wald_test(self) -> ContrastResults:
        """The F test that all the regimes have the same value.

        Its numerator has a degree of freedom for each difference that the others do not imply.
        Eight regimes that combine two arms for responders with two for non-responders have five.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ 1", "A2 ~ 1"], pqstats.load_depression())
        >>> int(res.fit().embedded_regimes(by=[None, "O2"]).wald_test().df_num)
        5
        """
        self._count_to_compare()
        constraints = self._free_differences()
        if not len(constraints):
            raise DataError(
                f"The same patients followed {listing(self.names)}, so the data cannot tell them "
                "apart. Name regimes that differ."
            )
        if len(constraints) >= (clusters := self._facts.n_clusters) > 0:
            raise DataError(
                f"The covariance of {len(constraints)} differences is singular with {clusters} "
                "clusters, so they cannot be tested together. Name fewer regimes."
            )
        null = np.zeros(len(constraints))
        statistic, df_num, df_denom = joint_test(self._inference, constraints, null, ALL)
        return ContrastResults(F=statistic, df_num=df_num, df_denom=df_denom)

    def best(self, alpha: float = 0.05) -> list[str]:
        """The regimes that cannot be ruled out as best, in the order of `names`.

        A regime is ruled out if another beats it in one-sided max-t tests. Each regime that is
        truly best, alone or tied, is listed with a chance of at least 1 - `alpha`.
        """
        return list(compress(self.names, self._could_be_best(alpha)))

    def summary(self, alpha: float = 0.05) -> Summary:
        """The values, the test of equality and the `best`, with the method and its assumptions.

        It has the formats of a fit's summary. The test is left out where `wald_test` has none.
        """
        table, test = self.table(alpha), None
        table["best"] = self._could_be_best(alpha)
        if 0 < len(self._free_differences()) < (self._facts.n_clusters or np.inf):
            f = self.wald_test()
            test = f.statistic, f.df_num, f.df_denom, float(f.pvalue)
        return ValuesSummary(self._facts, table, test, alpha)

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Figure:
        """Plot each regime's value with its interval."""
        from pqstats.reporting.plots.values import plot_regimes

        return plot_regimes(self.table(alpha), self.outcome, alpha, ax)

    def __repr__(self) -> str:
        return self._rounded().to_string()

    def _repr_html_(self) -> str:
        return self._rounded().to_html()

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.names, name="regime", tupleize_cols=False)

    def _count_to_compare(self) -> int:
        if len(self.names) < 2:
            raise ValueError("Contrasts need two regimes or more; name one to compare with.")
        return len(self.names)

    def _could_be_best(self, alpha: float) -> Array:
        check_alpha(alpha)
        return could_be_best(self._inference, 1.0 if self._facts.maximize else -1.0, alpha)

    def _free_differences(self) -> Array:
        """A basis (rank, regimes) of the differences, less those in which every patient cancels.

        The covariance's own rank would not do: small-sample corrections blur its zeros.
        """
        shared, centring = self._shared_followers, np.eye(len(self.names)) - 1 / len(self.names)
        values, vectors = np.linalg.eigh(centring @ shared @ centring)
        return vectors.T[values > SINGULAR * shared.max()]

    def _rounded(self) -> pd.DataFrame:
        table = self.table()
        return table.round(int(decimals_for(table.se.to_numpy()).max())).rename_axis(None)
