"""What the results of a whole fit and of one stage share: statsmodels' interface."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import patsy
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper, Model
from statsmodels.stats.contrast import ContrastResults

from pqstats.arrays import Array
from pqstats.inference.intervals import Contrasts
from pqstats.inference.joint import joint_test
from pqstats.record import Fit
from pqstats.results.persistence import SavedResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pqstats.reporting.summary import Summary
    from pqstats.results.fit import PQLResults


class NamedModel(Model):
    """A statsmodels model that carries names alone, so that no row can leak through it."""

    def __init__(self, outcome: str, terms: list[str]) -> None:
        super().__init__(np.empty(0))
        self.data.ynames, self.data.xnames = outcome, terms

    def predict(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: predictions come from a fit's stages."""
        raise NotImplementedError("Predict from the results, as in fit().stage(1).predict(data).")


def flat_names(stages: list[list[str]]) -> list[str]:
    if len(stages) == 1:
        return stages[0]
    return [f"stage{k}.{name}" for k, names in enumerate(stages, 1) for name in names]


def contrast_table(
    evidence: Contrasts, alpha: float, index: Any, pvalues: bool = True
) -> pd.DataFrame:
    columns = dict(zip(["estimate", "se", "lower", "upper"], evidence.with_interval(alpha)))
    if pvalues:
        columns["pvalue"] = evidence.pvalues()
    return pd.DataFrame(columns, index=index)


class TTest(ContrastResults):
    """statsmodels' table of contrasts, with this fit's intervals and p-values."""

    def __init__(self, evidence: Contrasts, null: Array) -> None:
        t = (evidence.estimate - null) / (evidence.bse + 1e-150)
        super().__init__(t=t, sd=evidence.bse, effect=evidence.estimate, df_denom=evidence.df[0])
        self.pvalue, self._contrasts = np.squeeze(evidence.pvalues(null)), evidence

    def conf_int(self, alpha: float = 0.05) -> Array:
        return np.column_stack(self._contrasts.interval(alpha))


class Coefficients(SavedResults, LikelihoodModelResults, LikelihoodResultsWrapper):
    """Some of a fit's parameters, with labels.

    Reporting tools recognise statsmodels results by their wrapper. These label their own
    output, so they are their own wrapper and forward nothing.
    """

    __getattribute__ = object.__getattribute__
    __dir__ = object.__dir__
    scale, use_t = 1.0, True

    def __init__(self, model: NamedModel, terms: slice, stages: list[int], nobs: int) -> None:
        self.model, self._terms, self._stages, self.nobs = model, terms, stages, nobs

    @property
    def whole(self) -> PQLResults:
        raise NotImplementedError

    @property
    def _fit(self) -> Fit:
        return self.whole.record

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.model.exog_names)

    @cached_property
    def _contrasts(self) -> Contrasts:
        return self._fit.inference.contrasts(None, self._terms)

    @cached_property
    def params(self) -> pd.Series:
        """The coefficients."""
        return pd.Series(self._fit.inference.params[self._terms], self._index, copy=True)

    @cached_property
    def bse(self) -> pd.Series:
        """Sandwich standard errors, through all later stages."""
        return pd.Series(self._contrasts.bse, self._index, copy=True)

    @cached_property
    def tvalues(self) -> pd.Series:
        """Coefficients over their SEs. P-values follow the intervals, not these."""
        return self.params / (self.bse + 1e-150)

    @cached_property
    def pvalues(self) -> pd.Series:
        """For each coefficient, the smallest α at which its interval excludes 0."""
        return pd.Series(self._contrasts.pvalues(), self._index)

    @cached_property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The sandwich covariance, which `cov_params` returns."""
        covariance = self._fit.inference.covariance()[self._terms, self._terms]
        return pd.DataFrame(covariance, self._index, self._index)

    @property
    def cov_type(self) -> str:
        """The covariance's name: HC0 to HC3 or, with clusters, CR0, CR1 or CR3."""
        name = self._fit.options.cov_type
        return {"HC0": "CR0", "HC1": "CR1"}.get(name, "CR3") if self._fit.n_clusters else name

    @property
    def df_resid(self) -> int:
        """Rows less terms; with several stages, the least of these."""
        stages = [self._fit.stages[k - 1] for k in self._stages]
        return min(stage.nobs - len(stage.coder.names) for stage in stages)

    @property
    def df_model(self) -> int:
        """The number of terms other than intercepts."""
        names = [name for k in self._stages for name in self._fit.stages[k - 1].coder.names]
        return len(names) - names.count("Intercept")

    @property
    def llf(self) -> float:
        """NaN: the fit has no likelihood."""
        return float("nan")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals at level 1 - `alpha`, in columns 0 and 1."""
        return pd.DataFrame(np.transpose(self._contrasts.interval(alpha)), self._index)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The sandwich covariance of the coefficients, or of the contrasts `r_matrix`."""
        whole = self.normalized_cov_params * (1.0 if scale is None else scale)
        if r_matrix is None and column is None and cov_p is None:
            return whole
        matrix = np.asarray(whole if cov_p is None else cov_p)
        return super().cov_params(r_matrix, column, None, matrix, other)

    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> ContrastResults:
        """Test linear contrasts one by one, with the fit's kind of interval.

        Parameters
        ----------
        r_matrix : str, array or tuple
            Hypotheses such as ``"A2 + A2:O1 = 0"``, a matrix R, or a pair (R, q).
        use_t : bool, optional
            False uses the normal distribution in place of t.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
        >>> bool(res.t_test("A2 + A2:O1 = 0").pvalue < 0.05)
        True
        """
        constraints, null = self._constraints(r_matrix)
        evidence = self._fit.inference.contrasts(constraints.T, self._terms)
        if use_t is False:
            evidence.df = np.full_like(evidence.df, np.inf)
        return TTest(evidence, null)

    def wald_test(
        self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test linear contrasts jointly, by an F test on the unpenalized fit.

        Parameters
        ----------
        r_matrix : str, array or tuple
            As in `t_test`, such as ``"A2 = 0, A2:O1 = 0"``.
        use_f : bool, optional
            False gives the large-sample χ² test.
        scalar : bool
            Whether the statistic is a number, or a 1 × 1 array.
        """
        constraints, null = self._constraints(r_matrix)
        statistic, rank, df = joint_test(self._fit.inference, constraints, null, self._terms)
        f = statistic if scalar else np.array([[statistic]])
        if use_f is False:
            return ContrastResults(statistic=rank * f, df_denom=rank, distribution="chi2")
        return ContrastResults(F=f, df_num=rank, df_denom=df)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """The same as `wald_test`."""
        return self.wald_test(r_matrix)

    def t_test_pairwise(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: ``effects`` compares arms, and `t_test` tests any contrast."""
        raise NotImplementedError(
            "To compare arms in pairs, use effects() or profiles(). To compare a covariate's "
            "levels, give t_test their contrasts."
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """A table per stage, with the unpenalized fit beside the penalized one.

        Parameters
        ----------
        alpha : float
            Intervals are at level 1 - `alpha`.
        """
        from pqstats.reporting.summary import summarize

        return summarize(self.whole, self._stages, alpha)

    summary2 = summary

    def describe_regime(self) -> str:
        """The estimated regime in words, with a line per stage."""
        from pqstats.reporting.words import describe_stage

        return "\n".join(describe_stage(self.whole.stage(k)) for k in self._stages)

    def plot_coefficients(
        self, alpha: float = 0.05, *, intercept: bool = False, ax: Axes | None = None
    ) -> Figure:
        """Plot coefficients and intervals, penalized beside unpenalized.

        Parameters
        ----------
        alpha : float
            Intervals are at level 1 - `alpha`.
        intercept : bool
            Whether to show intercepts, which often dwarf the rest.
        ax : Axes, optional
            Where to draw.
        """
        from pqstats.reporting.plots.coefficients import plot_coefficients

        return plot_coefficients(self.whole, self._stages, alpha, intercept, ax)

    def remove_data(self) -> None:
        """Forget the patients' rows. Tables and recommendations for new data remain."""
        self.whole._forget_rows()

    def _constraints(self, hypotheses: Any) -> tuple[Array, Array]:
        try:
            parsed = patsy.DesignInfo(self.model.exog_names).linear_constraint(hypotheses)
        except patsy.PatsyError as error:
            terms = ", ".join(self.model.exog_names)
            raise ValueError(
                f"Cannot read the hypothesis: {error}\nThe terms are {terms}."
            ) from None
        if not parsed.coefs.any(axis=1).all():
            raise ValueError("A hypothesis involves no term: a row of its matrix is all zeros.")
        return parsed.coefs, parsed.constants[:, 0]
