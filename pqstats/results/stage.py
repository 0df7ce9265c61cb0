"""The results of one stage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import spread
from pqstats.checks import check_alpha
from pqstats.design.arms import arm_position
from pqstats.diagnostics import scale_and_rsquared
from pqstats.errors import DataError
from pqstats.record import StageRecord
from pqstats.regimes.decision import Decision
from pqstats.results.averages import average_effect
from pqstats.results.base import Coefficients
from pqstats.results.effects import effects_table, profiles_table
from pqstats.results.models import require_rows
from pqstats.results.source import Source, StageModel
from pqstats.results.tailoring import kept_by_term, tailoring_table

# Plots are imported where they are made: matplotlib is optional, and `import pqstats` stays quick.
if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pqstats.results.prediction import Prediction


class StageResults(Coefficients):
    """One stage of a fit, as ``results.stage(k)`` returns it.

    Methods that take `data` answer on its index, with a missing answer where an input is
    missing or `data` shows the patient to be ineligible. Without `data` they answer on the study's
    index, for the patients in this stage's fit. Q and effects assume the best later treatment.

    Attributes
    ----------
    number : int
        The stage's place in time, from 1.
    nobs : int
        The complete rows that were given a choice at this stage.
    model : statsmodels Model
        This stage's regression, with its `endog` and `exog`.

    Examples
    --------
    >>> import pandas as pd, pqstats
    >>> trial = pqstats.load_depression(labels=True)
    >>> res = pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ O1", "A2 ~ O1"], trial).fit()
    >>> res.stage(2).recommend(pd.DataFrame({"O1": [1]})).tolist()
    ['mirtazapine']
    """

    def __init__(self, whole: Coefficients, source: Source, number: int) -> None:
        record = source.record.stages[number - 1]
        super().__init__(source, source.record.slices[number], [number], record.nobs)
        self._whole, self._coder = whole, record.coder
        self.number, self.model = number, StageModel(source, number)

    @property
    def whole(self) -> Any:
        """The results of all stages."""
        return self._whole

    @property
    def _record(self) -> StageRecord:
        return self._fit.stages[self.number - 1]

    @property
    def _decision(self) -> Decision:
        return Decision(self._source.study, self._fit, self.number)

    @property
    def lam(self) -> float:
        """The penalty's strength λ, which is 0 at a stage with no penalty.

        With `select` it is a multiple of the rule's penalty on the tailoring terms.
        """
        return self._record.lam

    @property
    def arms(self) -> list[Any]:
        """The arms' labels, in the order of their coding."""
        return list(self._coder.arms)

    @property
    def selected(self) -> list[str]:
        """The tailoring terms that the fit kept. For evidence that they matter, see `tailoring`."""
        kept = kept_by_term(self._fit, self.number)
        return [":".join(term) for term in kept if kept[term]]

    def tailoring(self) -> pd.DataFrame:
        """Test whether each tailoring term changes the treatment's effect, and whether any does.

        The tests are on the unpenalized fit, so they hold whatever was selected. A term is tested
        with all its levels and arms, and with any term that contains it, as ``x:z`` and ``I(x**2)``
        contain ``x``.

        Returns
        -------
        DataFrame
            A row per term and a row ``"all"``, with columns `kept`, `df`, `pvalue` and
            `adjusted`. Read `adjusted`: it allows for every test in the table. With too many
            terms for an unpenalized fit, p-values are missing.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ 1", "A2 ~ O1 + O2", pqstats.load_depression()).fit(select=True)
        >>> (res.tailoring().adjusted < 0.05).to_dict()
        {'O1': True, 'O2': False, 'all': True}
        """
        return tailoring_table(self._fit, self.number)

    @property
    def unpenalized(self) -> StageResults:
        """This stage of the unpenalized fit."""
        return self.whole.unpenalized.stage(self.number)

    @property
    def overlap(self) -> pd.DataFrame | None:
        """Per arm, the range of its propensity and its effective size; None without one."""
        if self._record.overlap is None:
            return None
        arms = pd.Index(self.arms, name=self._coder.treatment)
        return pd.DataFrame(self._record.overlap, arms, ["min", "median", "max", "effective_n"])

    @property
    def fittedvalues(self) -> pd.Series:
        """Fitted Q at the arm given, for the patients in this stage's fit."""
        return self._fitted_and_resid("fittedvalues")[0]

    @property
    def resid(self) -> pd.Series:
        """The outcome or pseudo-outcome, less `fittedvalues`."""
        return self._fitted_and_resid("resid")[1]

    @property
    def scale(self) -> float:
        """The sum of squared `resid` over `df_resid`, under weights that average 1.

        Under a link that is divided by the mean of the variance function: it is the dispersion.
        """
        self._require_full_fit()
        return self._scale_and_rsquared()[0]

    @property
    def rsquared(self) -> float:
        """The share of the response's variation that Q explains, uncentred if Q has no constant."""
        if self._source.study.spec.link is not None:
            raise AttributeError(
                "A fit with a link has no R². Use cross_fitted_value() to compare."
            )
        return self._scale_and_rsquared()[1]

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of terms."""
        return 1 - (1 - self.rsquared) * (self.nobs - self.model.k_constant) / self.df_resid

    def recommend(
        self, data: Any = None, alpha: float | None = None, *, ties: Any = None
    ) -> pd.Series:
        """The best open arm for each row, in the data's own labels.

        Parameters
        ----------
        data : DataFrame, optional
            Needs only the tailoring variables, and whatever decides which arms are open. With
            `select` and no `alpha`, it needs only those that were kept.
        alpha : float, optional
            Also count as tied each open arm whose 1 - `alpha` interval against the best holds 0.
            These are the intervals of `effects`, one patient at a time. It needs `ties`.
        ties : optional
            What to do where arms tie, as they do where the penalty finds no evidence either way.
            By default, give the one that the unpenalized fit favours. An arm's label gives that
            arm where it is among the tied ones. Any other value, such as ``"either"``, marks
            the row.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ 1", "A2 ~ O1", pqstats.load_depression(labels=True)).fit()
        >>> res.recommend({"O1": [-1, 1]}, alpha=0.05, ties="either").tolist()
        ['either', 'mirtazapine']
        """
        decision, labels = self._decision.rule if alpha is None else self._decision, self.arms
        encoded, tied = decision.encode(data), None
        if alpha is not None:
            check_alpha(alpha)
            if ties is None:
                raise ValueError(
                    "alpha needs ties, to say what to give where the intervals leave the best arm "
                    "in doubt: a mark such as ties='either', or the arm that you would default to."
                )
            tied = decision.contenders(encoded, alpha)
        arm = decision.recommended(encoded)
        if ties is not None:
            tied = decision.best(encoded) if tied is None else tied
            try:
                preferred = arm_position(ties, labels, self._coder.treatment)
                arm[tied[preferred]] = preferred
            except DataError:
                arm[tied.sum(axis=0) > 1] = len(labels)
                labels.append(ties)
        codes = spread(arm, encoded.rows.mask, -1)
        values = pd.Series(labels).array.take(codes, allow_fill=True)
        return pd.Series(values, encoded.rows.table.index, name=self._coder.treatment)

    def predict(self, data: Any = None, *, exog: Any = None) -> pd.DataFrame:
        """Q, the mean outcome under each arm and the best arms after it. A closed arm's is missing.

        For Q at the arm that each row names, see `get_prediction`.

        Parameters
        ----------
        data : DataFrame, optional
            Needs every variable in the stage's formulas or, with `select`, those that were kept.
        exog : DataFrame, optional
            statsmodels' name for `data`.
        """
        if data is not None and exog is not None:
            raise ValueError("exog is another name for data. Give one of them.")
        decision = self._decision.rule
        encoded = decision.encode(data if exog is None else exog, with_main=True)
        main = self._fit.inference.params[self._terms][: len(encoded.main)] @ encoded.main
        q, link = main + decision.scores(encoded.tailoring), decision.study.spec.link
        q = np.where(encoded.is_open, q if link is None else link.mean(q), np.nan)
        arms = pd.Index(self.arms, name=self._coder.treatment)
        return pd.DataFrame(spread(q, encoded.rows.mask, np.nan).T, encoded.rows.table.index, arms)

    def get_prediction(self, exog: Any = None, **unsupported: Any) -> Prediction:
        """Q at the arm that each row names, with SEs and intervals, as in statsmodels.

        Parameters
        ----------
        exog : DataFrame, optional
            Needs the treatment, and every variable in the stage's formulas.

        Examples
        --------
        >>> import pqstats
        >>> res = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).fit()
        >>> list(res.get_prediction({"O1": 1, "A2": -1}).summary_frame())[:4]
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        if unsupported:
            raise ValueError(
                f"get_prediction takes no {', '.join(unsupported)}. Give a frame of the formulas' "
                "variables, whose index labels the rows; every outcome has the variance scale."
            )
        # statsmodels' regression package is slow to import.
        from pqstats.results.prediction import Prediction

        return Prediction(self._decision, exog, self.scale)

    def effects(
        self, data: Any = None, alpha: float = 0.05, *, arms: Any = None, scale: str = "link"
    ) -> pd.DataFrame:
        """Each subject's difference in Q between two arms.

        Parameters
        ----------
        data : DataFrame, optional
            As in `recommend`.
        alpha : float
            Intervals are at level 1 - `alpha`.
        arms : pair, optional
            The effect is Q of the first less Q of the second. By default it is each later arm
            less each earlier one.
        scale : {"link", "response"}
            Under a link, log odds or rate ratios; or differences in risk or rate, which need
            every variable in the stage's formulas.

        Returns
        -------
        DataFrame
            Columns `effect`, `se`, `lower`, `upper` and `zero`, which says that the penalty set
            the effect to zero. With several pairs of arms each subject has a row per pair, named
            in a first column `contrast`. With `select`, a row that lacks a dropped variable has
            its effect, but no SE or interval.
        """
        return effects_table(self._decision, data, alpha, arms, scale)

    def profiles(self, data: Any = None, alpha: float = 0.05, *, arms: Any = None) -> pd.DataFrame:
        """The effect for each distinct tailoring profile, beside the unpenalized one.

        Its arguments are as in `effects`. The columns are the tailoring variables, the number
        of subjects `n`, those of `effects`, and `unpenalized`.
        """
        return profiles_table(self._decision, data, alpha, arms)

    def average_effect(self, alpha: float = 0.05) -> pd.DataFrame:
        """The mean difference between arms, with later stages as they were really assigned.

        It is over the patients who were eligible here, unpenalized, and adjusted for this stage's
        terms. `effects` instead assumes the best later treatment.

        Parameters
        ----------
        alpha : float
            Intervals are at level 1 - `alpha`.

        Returns
        -------
        DataFrame
            A row per pair of arms, the later less the earlier, with `estimate`, `se`, `lower`,
            `upper` and `pvalue`.

        Examples
        --------
        >>> import pqstats
        >>> trial = pqstats.load_depression(labels=True)
        >>> res = pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ O1", "A2 ~ O1"], trial).fit()
        >>> list(res.stage(1).average_effect().index)
        ['sertraline - bupropion']
        """
        self._require_full_fit()
        return average_effect(self._source, self.number, alpha)

    def penalty_path(self) -> pd.DataFrame:
        """The treatment terms' coefficients over λ, with later stages as they were fitted.

        The index `lam` holds cross-validation's grid and the chosen λ. The last column,
        `cv_error`, is the cross-validated mean squared error on the grid. It is computed once.
        """
        from pqstats.results import figures

        if self.number not in self._source.paths:
            self._source.paths[self.number] = figures.penalty_path(self._decision)
        return self._source.paths[self.number].copy()

    def plot_effects(
        self,
        along: str | None = None,
        data: Any = None,
        alpha: float = 0.05,
        *,
        arms: Any = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot effects with their intervals, by profile or along a tailoring variable.

        Parameters
        ----------
        along : str, optional
            A numeric tailoring variable; the others are held at typical values. By default
            it is the first continuous one, and where there is none the plot shows profiles.
        data, alpha, arms
            As in `effects`.
        ax : Axes, optional
            Where to draw.
        """
        from pqstats.reporting.plots.effects import plot_curves, plot_profiles
        from pqstats.results import figures

        self._require_full_fit()
        decision = self._decision
        facts = figures.effect_facts(decision, arms)
        if along := figures.variable_to_follow(decision, along, data):
            curves = figures.effect_curves(decision, along, data, alpha, arms)
            return plot_curves(facts, curves, alpha, ax)
        tables = figures.labelled_profiles(decision, data, alpha, arms)
        return plot_profiles(facts, tables, alpha, ax)

    def plot_path(self, *, ax: Axes | None = None) -> Figure:
        """Plot the effects over λ, with the chosen value and the cross-validation curve.

        With `select`, plot the tailoring terms as they enter.
        """
        from pqstats.reporting.plots.path import plot_path, plot_terms
        from pqstats.results import figures

        if self._fit.options.select:
            facts = figures.effect_facts(self._decision, None)
            return plot_terms(facts, figures.terms_on_path(self._decision), self.lam, ax)
        decision, path = self._decision, self.penalty_path()
        effects, labelled = figures.effects_on_path(decision, path)
        facts = figures.effect_facts(decision, None)
        return plot_path(facts, effects, labelled, path["cv_error"], self.lam, ax)

    def plot_residuals(self, kind: str = "fitted", *, ax: Axes | None = None) -> Figure:
        """Plot residuals against ``"fitted"`` values, or against normal quantiles (``"qq"``)."""
        from pqstats.reporting.plots.residuals import plot_residuals
        from pqstats.results import figures

        fitted, resid = self._source.fitted_and_resid(self.number, "plot_residuals")
        return plot_residuals(figures.effect_facts(self._decision, None), fitted, resid, kind, ax)

    def __repr__(self) -> str:
        stage = f"stage {self.number}, " * (len(self._fit.stages) > 1)
        return (
            f"<StageResults: {stage}{self._coder.treatment} in {self.arms}, "
            f"{self.nobs:,} patients, lam = {self.lam:.3g}>"
        )

    def _fitted_and_resid(self, asked_for: str) -> list[pd.Series]:
        columns, study = self._source.fitted_and_resid(self.number, asked_for), self._source.study
        index = study.table.index[study.design.chosen[self.number - 1]]
        return [pd.Series(values, index) for values in columns]

    def _scale_and_rsquared(self) -> tuple[float, float]:
        record, study = self._record, self._source.study
        if record.scale is not None and record.rsquared is not None:
            return record.scale, record.rsquared
        require_rows(study, "This fit was saved without scale and rsquared. Working them out")
        return scale_and_rsquared(self._fit, study.design, self.number)
