"""What the results of a whole fit and of one stage share: statsmodels' interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from pqstats.arrays import divide
from pqstats.checks import check_flag, check_text
from pqstats.errors import DataError
from pqstats.inference.intervals import Contrasts
from pqstats.inference.joint import joint_test
from pqstats.inference.params_only import NO_FULL_FIT
from pqstats.record import Fit
from pqstats.regimes.decision import Decision
from pqstats.results.hypotheses import TTest, read_constraints, term_hypotheses, wald_table
from pqstats.results.persistence import SavedResults
from pqstats.results.source import Source
from pqstats.terms import has_constant

# Reports are imported where they are made, so that `import pqstats` stays quick.
if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pqstats.reporting.summary import Summary


class Coefficients(SavedResults, LikelihoodModelResults, LikelihoodResultsWrapper):
    """The parameters of some stages, with labels.

    Reporting tools recognise statsmodels results by their wrapper. These label their own
    output, so they are their own wrapper and forward nothing.
    """

    __getattribute__ = object.__getattribute__
    __dir__ = object.__dir__
    use_t = True

    def __init__(self, source: Source, terms: slice, stages: list[int], nobs: int) -> None:
        self._source, self._terms, self._stages, self.nobs = source, terms, stages, nobs

    @property
    def whole(self) -> Any:
        """The results of all stages."""
        return self

    @property
    def _fit(self) -> Fit:
        return self._source.record

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.model.exog_names, dtype=str)

    @cached_property
    def _contrasts(self) -> Contrasts:
        return self._fit.inference.contrasts(None, self._terms)

    def _require_full_fit(self) -> None:
        if self._fit.is_wide:
            raise DataError(NO_FULL_FIT)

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
        return pd.Series(divide(self._contrasts.estimate, self._contrasts.bse), self._index)

    @cached_property
    def pvalues(self) -> pd.Series:
        """For each coefficient, the smallest α at which its interval excludes 0."""
        return pd.Series(self._contrasts.pvalues(), self._index)

    @property
    def normalized_cov_params(self) -> NoReturn:
        """Not available: a sandwich is no multiple of `scale`."""
        raise AttributeError("A sandwich covariance has no normalized form. Use cov_params().")

    @property
    def cov_type(self) -> str:
        """The covariance's name: HC0 to HC3 or, with clusters, CR0, CR1 or CR3."""
        return self._fit.cov_type

    @property
    def df_resid(self) -> int:
        """Rows less terms; with several stages, the least of these."""
        self._require_full_fit()
        stages = [self._fit.stages[k - 1] for k in self._stages]
        return min(stage.nobs - len(stage.coder.names) for stage in stages)

    @property
    def df_model(self) -> int:
        """The number of terms, less one for each stage that has a constant."""
        coders = [self._fit.stages[k - 1].coder for k in self._stages]
        return sum(len(coder.names) - has_constant(coder) for coder in coders)

    @property
    def llf(self) -> NoReturn:
        """Not available: the fit has no likelihood."""
        raise AttributeError(
            "Q-learning has no likelihood. Use cross_fitted_value() to compare fits."
        )

    def initialize(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: a fit cannot be changed."""
        raise NotImplementedError("A fit cannot be changed. Use model.fit() for a new one.")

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
        covariance = self._fit.inference.covariance()[self._terms, self._terms]
        whole = pd.DataFrame(covariance * (1 if scale is None else scale), self._index, self._index)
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
        constraints, null = read_constraints(r_matrix, self.model.exog_names)
        contrasts = self._fit.inference.contrasts(constraints.T, self._terms)
        return TTest(contrasts, null, use_t is None or check_flag("use_t", use_t))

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
        constraints, null = read_constraints(r_matrix, self.model.exog_names)
        statistic, rank, df = joint_test(self._fit.inference, constraints, null, self._terms)
        f = statistic if check_flag("scalar", scalar) else np.array([[statistic]])
        if not (use_f is None or check_flag("use_f", use_f)):
            return ContrastResults(statistic=rank * f, df_denom=rank, distribution="chi2")
        return ContrastResults(F=f, df_num=rank, df_denom=df)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """The same as `wald_test`."""
        return self.wald_test(r_matrix)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each formula term, with all its levels and arms, by `wald_test`.

        Parameters
        ----------
        skip_single : bool
            Whether to leave out terms with one coefficient.
        extra_constraints : list of (name, hypotheses), optional
            More rows, each as in `wald_test`.
        combine_terms : list of str, optional
            For each, a test of all terms whose names contain it.
        scalar : bool
            As in `wald_test`.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
        >>> res.wald_test_terms(combine_terms=["O1"]).table.df_constraint.tolist()
        [1, 1, 1, 1, 2]
        """
        skip_single = check_flag("skip_single", skip_single)
        hypotheses = term_hypotheses(self._fit, self._stages, skip_single, combine_terms or [])
        hypotheses += extra_constraints or []
        return wald_table(hypotheses, lambda rows: self.wald_test(rows, scalar=scalar))

    def t_test_pairwise(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not available: ``effects`` compares arms, and `t_test` tests any contrast."""
        raise NotImplementedError(
            "To compare arms in pairs, use effects() or profiles(). To compare a covariate's "
            "levels, give t_test their contrasts."
        )

    def summary(
        self,
        alpha: float = 0.05,
        *,
        labels: Mapping[str, str] | None = None,
        terms: str = "all",
        title: str | None = None,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        ratios: bool = False,
    ) -> Summary:
        """A table per stage, with the unpenalized fit beside the penalized one.

        Parameters
        ----------
        alpha : float
            Intervals are at level 1 - `alpha`.
        labels : mapping, optional
            What to call a coefficient, or a variable wherever it occurs.
        terms : {"all", "treatment"}
            "treatment" hides the main effects.
        title, yname : str, optional
            The title, and what the default title calls the outcome.
        xname : list of str, optional
            In place of `labels`, a name for every coefficient.
        ratios : bool
            Under a link, whether to show odds or rate ratios in place of coefficients.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
        >>> res.summary(labels={"O1": "Worse"}, terms="treatment").as_frame().label.tolist()
        ['A2', 'A2:Worse']
        """
        from pqstats.reporting.summary import Summary
        from pqstats.results.tables import coefficient_columns, fit_facts, ratio_columns

        check_text("title", title)
        check_text("yname", yname)
        if labels is not None and xname is not None:
            raise ValueError("Give labels or xname, not both.")
        names = xname if labels is None else labels
        columns = coefficient_columns(self._fit, self._stages, alpha, terms, names)
        facts = fit_facts(self._source.study.spec, self._fit, self._stages)
        if check_flag("ratios", ratios):
            if facts.link is None:
                raise ValueError("ratios need a link: fit with family='binomial' or 'poisson'.")
            columns |= ratio_columns(self._fit, columns)
        return Summary(facts, columns, alpha, title, yname)

    summary2 = summary

    def describe_regime(self, alpha: float = 0.05, *, data: Any = None) -> str:
        """For each stage, how far the intervals support its rule, and the rule in words.

        Parameters
        ----------
        alpha : float
            The chance that any claim of support is false, over all subgroups and stages.
        data : DataFrame, optional
            The patients to count, and whose cases to list. By default they are the study's. A
            fit without rows lists every case, and gives no share.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ 1", "A2 ~ O1", pqstats.load_depression(labels=True)).fit()
        >>> print(res.describe_regime())
        The intervals support this rule for 55% of patients.
          Supported: give mirtazapine if O1 = 1
          Fitted rule: give nortriptyline if O1 = -1; otherwise give mirtazapine
        Support is by 95% intervals for all subgroups at once.
        """
        from pqstats.regimes.advice import advise
        from pqstats.reporting.words import describe_regime

        decisions = [Decision(self._source.study, self._fit, k) for k in self._stages]
        stages = [advise(decision, alpha, data) for decision in decisions]
        return describe_regime(stages, len(self._fit.stages), alpha)

    def plot_coefficients(
        self,
        alpha: float = 0.05,
        *,
        intercept: bool = False,
        labels: Mapping[str, str] | None = None,
        terms: str = "all",
        ax: Axes | None = None,
    ) -> Figure:
        """Plot coefficients and intervals, penalized beside unpenalized.

        Where the terms' units differ widely, each row is drawn in its own SEs, beside its numbers.

        Parameters
        ----------
        alpha, labels, terms
            As in `summary`.
        intercept : bool
            Whether to show intercepts, which often dwarf the rest.
        ax : Axes, optional
            Where to draw.
        """
        from pqstats.reporting.plots.coefficients import plot_coefficients
        from pqstats.results.tables import coefficient_columns, fit_facts

        self._require_full_fit()
        frame = pd.DataFrame(coefficient_columns(self._fit, self._stages, alpha, terms, labels))
        if not check_flag("intercept", intercept):
            frame = frame[frame["term"] != "Intercept"]
        facts = fit_facts(self._source.study.spec, self._fit, self._stages)
        return plot_coefficients(facts, frame, alpha, ax)

    def remove_data(self) -> None:
        """Forget the patients' rows. Tables and recommendations for new data remain."""
        self.whole.remove_data()
