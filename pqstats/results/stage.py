"""The results of one stage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array, spread
from pqstats.design.arms import arm_position
from pqstats.design.coder import Encoded
from pqstats.errors import DataError
from pqstats.estimation.arms import best_arms, recommended_arm
from pqstats.fitting import fitted_and_resid
from pqstats.record import StageRecord
from pqstats.results.base import Coefficients, NamedModel
from pqstats.results.effects import effects_table, profiles_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pqstats.results.fit import PQLResults


class StageResults(Coefficients):
    """One stage of a fit, as ``results.stage(k)`` returns it.

    Methods that take `data` answer on its index, with a missing answer where an input is
    missing. Without `data` they answer on the study's index, for the patients in this stage's fit.

    Attributes
    ----------
    number : int
        The stage's place in time, from 1.
    nobs : int
        The complete rows that were given a choice at this stage.

    Examples
    --------
    >>> import pandas as pd, pqstats
    >>> trial = pqstats.load_depression(labels=True)
    >>> res = pqstats.pql(["~ O1", "R2 ~ A1"], ["A1 ~ O1", "A2 ~ O1"], trial).fit()
    >>> res.stage(2).recommend(pd.DataFrame({"O1": [1]})).tolist()
    ['mirtazapine']
    """

    def __init__(self, whole: PQLResults, number: int) -> None:
        record, fit = whole.record.stages[number - 1], whole.record
        outcome = whole.model.endog_names
        name = outcome if whole.n_stages == 1 else f"{outcome}, stage {number}"
        super().__init__(
            NamedModel(name, record.coder.names), fit.slices[number], [number], record.nobs
        )
        self._parent, self.number, self._coder = whole, number, record.coder
        self._effect_terms = slice(
            self._terms.start + len(record.coder.main_names), self._terms.stop
        )

    @property
    def whole(self) -> PQLResults:
        return self._parent

    @property
    def _record(self) -> StageRecord:
        return self._fit.stages[self.number - 1]

    @property
    def _sense(self) -> float:
        return 1.0 if self._parent.model.study.spec.maximize else -1.0

    @property
    def lam(self) -> float:
        """The penalty's strength λ, which is 0 at a stage with no penalty."""
        return self._record.lam

    @property
    def arms(self) -> list[Any]:
        """The arms' labels, in the order of their coding."""
        return list(self._coder.arms)

    @property
    def unpenalized(self) -> StageResults:
        """This stage of the unpenalized fit."""
        return self._parent.unpenalized.stage(self.number)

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
        return self._fitted_and_resid()[0]

    @property
    def resid(self) -> pd.Series:
        """The outcome or pseudo-outcome, less `fittedvalues`."""
        return self._fitted_and_resid()[1]

    def recommend(self, data: Any = None, *, ties: Any = None) -> pd.Series:
        """The best open arm for each row, in the data's own labels.

        Parameters
        ----------
        data : DataFrame, optional
            Needs only the tailoring variables, and whatever decides which arms are open.
        ties : optional
            What to do where the penalty finds no evidence either way. By default, give the arm
            that the unpenalized fit favours. An arm's label gives that arm where it is among the
            tied ones. Any other value, such as ``"either"``, marks the row.
        """
        encoded, labels = self._encode(data), self.arms
        merit, tie = self._merit(encoded.tailoring), self._record.tie
        arm = recommended_arm(
            merit, self.unpenalized._merit(encoded.tailoring), encoded.is_open, tie
        )
        if ties is not None:
            best = best_arms(merit, encoded.is_open, tie)
            try:
                preferred = arm_position(ties, labels, self._coder.treatment)
                arm[best[preferred]] = preferred
            except DataError:
                arm[best.sum(axis=0) > 1] = len(labels)
                labels.append(ties)
        codes = spread(arm, encoded.rows.mask, -1)
        values = pd.Series(labels).array.take(codes, allow_fill=True)
        return pd.Series(values, encoded.rows.table.index, name=self._coder.treatment)

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Q, the mean outcome under each arm and the best arms after it. A closed arm's is missing.

        Parameters
        ----------
        data : DataFrame, optional
            Needs every variable in the stage's formulas.
        """
        encoded = self._encode(data, with_main=True)
        main = (
            self._fit.inference.params[self._terms.start : self._effect_terms.start] @ encoded.main
        )
        q = np.where(encoded.is_open, main + self._sense * self._merit(encoded.tailoring), np.nan)
        arms = pd.Index(self.arms, name=self._coder.treatment)
        return pd.DataFrame(spread(q, encoded.rows.mask, np.nan).T, encoded.rows.table.index, arms)

    def effects(self, data: Any = None, alpha: float = 0.05, *, arms: Any = None) -> pd.DataFrame:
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

        Returns
        -------
        DataFrame
            Columns `effect`, `se`, `lower`, `upper` and `zero`, which says that the penalty set
            the effect to zero. With several pairs of arms each subject has a row per pair, named
            in a first column `contrast`.
        """
        return effects_table(self, self._encode(data), alpha, arms)

    def profiles(self, data: Any = None, alpha: float = 0.05, *, arms: Any = None) -> pd.DataFrame:
        """The effect for each distinct tailoring profile, beside the unpenalized one.

        It takes the arguments of `effects`. The columns are the tailoring variables, the number
        of subjects `n`, those of `effects`, and `unpenalized`.
        """
        return profiles_table(self, self._encode(data), alpha, arms)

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
        from pqstats.reporting.plots.effects import plot_effects

        return plot_effects(self, along, data, alpha, arms, ax)

    def plot_path(self, *, ax: Axes | None = None) -> Figure:
        """Plot the effects over λ, with the chosen value and the cross-validation curve."""
        from pqstats.reporting.plots.path import plot_path

        return plot_path(self, ax)

    def plot_residuals(self, kind: str = "fitted", *, ax: Axes | None = None) -> Figure:
        """Plot residuals against ``"fitted"`` values, or against normal quantiles (``"qq"``)."""
        from pqstats.reporting.plots.residuals import plot_residuals

        return plot_residuals(self, kind, ax)

    def __repr__(self) -> str:
        return (
            f"<StageResults: stage {self.number}, {self._coder.treatment} in {self.arms}, "
            f"{self.nobs:,} patients, lam = {self.lam:.3g}>"
        )

    def _merit(self, tailoring: Array) -> Array:
        """Each arm's Q less the main effects, signed so that more is better."""
        psi = self._fit.inference.params[None, self._effect_terms]
        return self._sense * self._coder.coding.scores(tailoring, psi)[0]

    def _encode(self, data: Any, with_main: bool = False) -> Encoded:
        return self._parent.model.study.encode(self.number, self._coder, data, with_main)

    def _fitted_and_resid(self) -> tuple[pd.Series, pd.Series]:
        model = self._parent.model
        if not model.study.has_rows:
            # Reporting tools ask with hasattr.
            raise AttributeError("Residuals need the patients' rows, which this fit does not have.")
        design = model.study.design
        index = model.study.table.index[design.chosen[self.number - 1]]
        fitted, resid = fitted_and_resid(self._fit, design, self.number)
        return pd.Series(fitted, index), pd.Series(resid, index)
