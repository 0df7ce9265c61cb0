"""The model: formulas and data in, results out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from patsy import EvalEnvironment

from pqstats import fitting
from pqstats.checks import check_flag
from pqstats.data.table import Table
from pqstats.design.arguments import make_spec
from pqstats.options import USE_GROUPS, Options, lam_per_stage
from pqstats.results.fit import PQLResults
from pqstats.results.models import StudyModel
from pqstats.results.persistence import SavedModel
from pqstats.study import Study

if TYPE_CHECKING:
    from pqstats.reporting.summary import Summary


class PQL(SavedModel, StudyModel):
    """Penalized Q-learning over one or more treatment decisions.

    It takes the same arguments as `pql`, which describes them.
    """

    def __init__(
        self,
        formula: str | Sequence[str],
        treat: str | Sequence[str],
        data: Any,
        *,
        eligible: Any = None,
        available: Any = None,
        weights: Any = None,
        groups: Any = None,
        propensity: Any = None,
        missing: str = "drop",
        dropout: str | Sequence[str | None] | None = None,
        maximize: bool = True,
        family: Any = "gaussian",
        horizon: float | None = None,
        estimand: str = "rmst",
        start: Any = None,
        eval_env: int | EvalEnvironment | Mapping[str, Any] = 0,
    ) -> None:
        table = Table.of(data)
        spec = make_spec(
            formula,
            treat,
            table,
            _namespace(eval_env),
            eligible=eligible,
            available=available,
            weights=weights,
            groups=groups,
            propensity=propensity,
            missing=missing,
            dropout=dropout,
            maximize=check_flag("maximize", maximize),
            family=family,
            horizon=horizon,
            estimand=estimand,
            start=start,
        )
        super().__init__(Study(spec, table))
        self.study.warn_of_dropped_rows()

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        subset: Any = None,
        drop_cols: None = None,
        *,
        treat: Any,
        eval_env: Any = 0,
        **options: Any,
    ) -> PQL:
        """Make a model, with the arguments of `pql` in statsmodels' order.

        Parameters
        ----------
        subset : array-like, optional
            The rows of a pandas frame to use, as a boolean mask or as index labels.
        drop_cols
            Not available: remove a term in the formula, with ``- x``.
        """
        if drop_cols is not None:
            raise ValueError("drop_cols is not available. Remove terms in the formula, with '- x'.")
        if subset is not None:
            if not (isinstance(data, pd.DataFrame) and pd.api.types.is_list_like(subset)):
                raise TypeError(
                    "subset must be a boolean mask or index labels of a pandas frame, as in "
                    "subset=data.age > 50. Otherwise select the rows before passing data."
                )
            data = data.loc[subset]
        return cls(formula, treat, data, eval_env=_namespace(eval_env), **options)

    def fit(
        self,
        method: str = Options.method,
        *,
        penalty: str = Options.penalty,
        lam: str | float | Sequence[str | float] = Options.lam,
        phi: float = Options.phi,
        solver: str = Options.solver,
        pseudo_outcome: str = Options.pseudo_outcome,
        ci: str = Options.ci,
        cov_type: str | None = None,
        seed: int = Options.seed,
        alpha: float = Options.alpha,
        zero: Any = None,
        penalize_main: bool = Options.penalize_main,
        select: bool | str = Options.select,
        cov_kwds: None = None,
    ) -> PQLResults:
        """Fit every stage, last first.

        Parameters
        ----------
        method : {"pq", "hard-max", "hard-threshold", "soft-threshold", "oracle"}
            Penalized Q-learning, or one of the estimators that the paper compares it with.
        penalty : {"adaptive-lasso", "scad"}
            The penalty on each subject's effect.
        lam : {"auto", "cv"}, float or list
            The penalty's strength: a fixed rule, repeated five-fold cross-validation, or a
            number. A list has one of these for each penalized stage: all but the first, or a
            lone stage.
        phi : float
            The power in the adaptive lasso's weights.
        solver : {"exact", "lqa"}
            A certified solution, or the paper's one-step approximation.
        pseudo_outcome : {"observed", "model"}
            What a stage hands back: the observed outcome plus the gain from the best arm, or
            the fitted Q of the best arm.
        ci : {"bias-aware", "wald"}
            Intervals that allow for shrinkage and for maximising over estimates, or the
            estimate ± t·SE. P-values follow the intervals.
        cov_type : {"HC0", "HC1", "HC2", "HC3"}, optional
            The sandwich's small-sample correction. With `groups` these are CR0, CR1, CR3, CR3.
            The default is HC2, or HC3 where some times are censored before the horizon.
        seed : int
            Seeds the folds of cross-validation. Nothing else in a fit is random.
        alpha : float
            The level of the test in ``method="hard-threshold"``.
        zero : list, optional
            For ``method="oracle"``: per stage, None or a condition or mask that names the
            subjects whose effect is zero.
        penalize_main : bool
            Whether penalized stages also put an adaptive lasso on their main effects.
        select : bool or "cv"
            Whether to choose the terms at every stage, by a lasso that takes the place of the
            penalty on subjects' effects. True sets its strength by a rule, and "cv" by
            cross-validation.
        cov_kwds
            Not available: clusters are the model's `groups`.

        Returns
        -------
        PQLResults

        Notes
        -----
        A penalized stage minimises ``Σ (y - Q)² + Σ λ·|f| / |f̃|^φ`` over subjects, where f is
        half of a subject's difference between two arms and f̃ is its unpenalized estimate.

        Examples
        --------
        >>> import pqstats
        >>> trial = pqstats.load_depression()
        >>> model = pqstats.pql("R2 ~ O1 + A1 + O2", treat="A2 ~ O1 + A1 + O2", data=trial)
        >>> model.fit(**pqstats.AS_PUBLISHED).nobs
        110
        """
        if cov_kwds is not None:
            raise ValueError(USE_GROUPS)
        rules = lam_per_stage(lam, len(self.study.spec.stages))
        options = Options(
            method,
            penalty,
            rules,
            phi,
            solver,
            pseudo_outcome,
            ci,
            self.study.design.default_cov_type if cov_type is None else cov_type,
            seed,
            alpha,
            penalize_main,
            select,
        )
        if (zero is None) == (method == "oracle"):
            raise ValueError("method='oracle' needs zero, and no other method takes it.")
        profiles = None if zero is None else self.study.zero_profiles(zero)
        return PQLResults(self, fitting.run([self.study.design], options, profiles)[0])

    def summary(self, alpha: float = 0.05, **options: Any) -> Summary:
        """Fit with the defaults and summarise: short for ``model.fit().summary(...)``."""
        return self.fit().summary(alpha, **options)

    def __repr__(self) -> str:
        treatments = " then ".join(stage.treatment for stage in self.study.spec.stages)
        rows = f"{len(self.study.table):,} rows" if self.study.has_rows else "no data"
        return f"<PQL: {self.study.spec.outcome} under {treatments}, {rows}>"


def pql(
    formula: str | Sequence[str],
    treat: str | Sequence[str],
    data: Any,
    *,
    eligible: Any = None,
    available: Any = None,
    weights: Any = None,
    groups: Any = None,
    propensity: Any = None,
    missing: str = "drop",
    dropout: str | Sequence[str | None] | None = None,
    maximize: bool = True,
    family: Any = "gaussian",
    horizon: float | None = None,
    estimand: str = "rmst",
    start: Any = None,
    eval_env: int | EvalEnvironment | Mapping[str, Any] = 0,
) -> PQL:
    """Make a Q-learning model from formulas.

    With several stages, `formula`, `treat`, `eligible`, `available` and `propensity` are lists
    with one entry per stage, in time order.

    Parameters
    ----------
    formula : str or list of str
        The main effects, as in ``"y ~ age + A1"``. The last left side is the outcome. An earlier
        one, if any, is that stage's reward, and rewards add up. A censored time is written
        ``Surv(time, event)``.
    treat : str or list of str
        The treatment left of ``~``, and its tailoring variables right of it. They join the main
        effects unless `formula` removes them with ``- x``.
    data : DataFrame
        A pandas or polars frame with one row per patient. It is never changed.
    eligible : optional
        Who was given a choice: None, a condition such as ``"r == 0"``, or a boolean mask. Of
        the others only the rewards are read.
    available : optional
        A mapping from arms to the condition under which each is open, such as
        ``{"A": "A1 != 'A'"}``; arms left out are open to all. By default, an arm is closed to
        a history in which it was never given, beyond chance.
    weights : optional
        Sampling weights: a column's name or its values, or a list with one per stage.
    groups : optional
        Cluster labels, as a column's name or its values. The covariance is then cluster-robust.
    propensity : optional
        None, a formula such as ``"~ x"``, or known probabilities with a number or a column for
        each arm. It makes the stage's fit doubly robust.
    missing : {"drop", "raise", "ipw"}
        Leave incomplete rows out with a warning, refuse them, or reweight the complete rows
        from the history before each gap. Under "drop", each path through the trial, such as the
        non-responders', keeps its share.
    dropout : str or list, optional
        With ``missing="ipw"``, your own terms for the logit of staying, such as ``"~ x + z"``:
        one formula, or one per stage. They may read columns that the Q-functions do not. With
        ``Surv``, they are instead the terms of a Cox model of censoring.
    maximize : bool
        False where a lower outcome is better. Output stays on the outcome's own scale.
    family : {"gaussian", "binomial", "poisson"} or statsmodels family
        Least squares, a logit link for yes/no outcomes, or a log link for counts.
    horizon : float, optional
        The time up to which survival counts. ``Surv`` needs it.
    estimand : {"rmst", "survival"}
        With ``Surv``: the mean time free of the event up to the horizon, or the chance of
        reaching the horizon.
    start : list, optional
        With ``Surv`` and several stages: None, and then each later decision's time from the
        first, as a column or one number. It is missing for those who never reached the decision.
    eval_env : int, EvalEnvironment or mapping
        Where the formulas' functions and constants are found: 0 is the caller.

    Returns
    -------
    PQL

    Raises
    ------
    DataError
        If the data or a formula cannot give a sound fit.

    References
    ----------
    Song, Wang, Zeng and Kosorok (2015). Penalized Q-learning for dynamic treatment regimens.
    *Statistica Sinica* 25.

    Examples
    --------
    >>> import pqstats
    >>> pqstats.pql(
    ...     ["~ O1", "R2 ~ O1 + A1 + O2"],
    ...     treat=["A1 ~ O1", "A2 ~ O1 + A1 + O2"],
    ...     data=pqstats.load_depression(),
    ... )
    <PQL: R2 under A1 then A2, 110 rows>
    """
    return PQL(
        formula,
        treat,
        data,
        eligible=eligible,
        available=available,
        weights=weights,
        groups=groups,
        propensity=propensity,
        missing=missing,
        dropout=dropout,
        maximize=maximize,
        family=family,
        horizon=horizon,
        estimand=estimand,
        start=start,
        eval_env=_namespace(eval_env),
    )


def _namespace(eval_env: Any) -> Mapping[str, Any]:
    """The names visible to whoever called the function that calls this one."""
    if isinstance(eval_env, Mapping):
        return eval_env
    return ChainMap(EvalEnvironment.capture(eval_env, reference=2).namespace)
