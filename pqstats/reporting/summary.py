"""The summary: a table per stage, with the unpenalized fit beside the penalized one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from statsmodels.iolib.summary import Summary as StatsmodelsSummary

from pqstats.arrays import Array
from pqstats.inference.intervals import Contrasts
from pqstats.reporting.formats import Grid, Report
from pqstats.reporting.numbers import decimals_for, fixed, level, p_value

if TYPE_CHECKING:
    from pqstats.results.fit import PQLResults
    from pqstats.results.stage import StageResults

METHODS = {
    "pq": "Penalized",
    "hard-max": "Hard-max",
    "hard-threshold": "Hard-threshold",
    "soft-threshold": "Soft-threshold",
    "oracle": "Oracle",
}
NUMBERS = ["coef", "se", "lower", "upper", "pvalue"]


class Summary(Report, StatsmodelsSummary):
    """What ``summary()`` returns. It prints as text, and shows as HTML in a notebook.

    Examples
    --------
    >>> import pqstats
    >>> summary = pqstats.pql("R2 ~ O1", "A2 ~ O1", pqstats.load_depression()).summary()
    >>> summary.as_frame().term.tolist()
    ['Intercept', 'O1', 'A2', 'A2:O1']
    """

    @property
    def tables(self) -> list[pd.DataFrame]:
        """Each stage's numbers, indexed by term."""
        stages = self._frame.groupby("stage")
        return [table.drop(columns="stage").set_index("term") for _, table in stages]

    def _repr_latex_(self) -> None:
        """Notebooks show the HTML; their LaTeX is for mathematics only."""


def summarize(results: PQLResults, numbers: list[int], alpha: float) -> Summary:
    fit, spec = results.record, results.model.study.spec
    fits = [results] if results.unpenalized is results else [results, results.unpenalized]
    values = np.concatenate([_numbers(own._contrasts, alpha) for own in fits], axis=1)
    grids, rows, labels = [], [], []
    for number in numbers:
        stage, own = results.stage(number), fit.slices[number]
        rows.append(values[own.start - 1 : own.stop - 1])
        labels += [(number, name) for name in stage._coder.names]
        grids.append(_grid(stage, rows[-1], alpha))
    names = [*NUMBERS, *(f"unpenalized_{name}" for name in NUMBERS)]
    columns = dict(zip(["stage", "term"], zip(*labels))) | dict(zip(names, np.concatenate(rows).T))
    direction = "higher" if spec.maximize else "lower"
    title = f"{METHODS[fit.options.method]} Q-learning of {spec.outcome} ({direction} is better)"
    if fit.imputations:
        title += f", pooled over {fit.imputations} imputations"
    note = (
        "Each interval is bias-aware: it holds coef +/- t*SE and may be wider, to allow for "
        "shrinkage and for choosing the best arm from estimates. P-values agree with the intervals."
        if fit.inference.bias_aware
        else "Each interval is coef +/- t*SE, which can undercover when effects are small."
    )
    return Summary(title, grids, [note], pd.DataFrame(columns))


def unpenalized_name(results: PQLResults, number: int) -> str:
    if number < results.n_stages:
        return "Hard-max"
    stage, missing = results.model.study.spec.stages[-1], results.model.study.spec.missing
    weighted = stage.weight or stage.propensity or stage.probabilities or missing == "ipw"
    return "Weighted OLS" if weighted else "OLS"


def _numbers(evidence: Contrasts, alpha: float) -> Array:
    return np.vstack([evidence.with_interval(alpha), evidence.pvalues()]).T


def _grid(stage: StageResults, values: Array, alpha: float) -> Grid:
    results, interval = stage.whole, f"{level(alpha)} CI"
    rows = []
    for name, own, decimals in zip(stage._coder.names, values.tolist(), decimals_for(values[:, 1])):
        cells = [name]
        for start in range(0, len(own), len(NUMBERS)):
            coef, se, lower, upper = (fixed(value, decimals) for value in own[start : start + 4])
            cells += [coef, se, *([] if start else [p_value(own[4])]), f"[{lower}, {upper}]"]
        rows.append(cells)
    header, plain = ["Term", "coef", "SE", "p", interval], unpenalized_name(results, stage.number)
    spans = [(plain, 4)]
    if values.shape[1] > len(NUMBERS):
        header += ["coef", "SE", interval]
        spans = [(METHODS[stage._fit.options.method], 4), (plain, 3)]
    title = f"Stage {stage.number}: {stage._coder.treatment}"
    facts = [_rows(stage), *_arms(stage), _penalty(stage), *_weights(stage), _covariance(stage)]
    return Grid(header, rows, title, facts, spans)


def _rows(stage: StageResults) -> str:
    fit, spec = stage._fit, stage.whole.model.study.spec
    condition = spec.stages[stage.number - 1].eligible
    used = f"{stage.nobs:,} used" + (f" ({condition.text.strip('<>')})" if condition else "")
    fate = "dropped, with the rest reweighted" if spec.missing == "ipw" else "dropped"
    return f"Rows: {used}, {fit.nobs - stage.nobs:,} carried back, {fit.n_dropped:,} {fate}"


def _arms(stage: StageResults) -> list[str]:
    arms, conditions = stage.arms, stage._coder.open_arms.conditions
    if len(arms) > 2:
        coding = f"{', '.join(map(str, arms))}, sum-coded with {arms[0]} omitted"
    else:
        codes = "-1 and +1" if arms == [-1, 1] else f"{arms[0]} = -1, {arms[1]} = +1"
        coding = f"{codes}, so a coefficient is half a difference"
    source = " (found from the data)" if stage._coder.open_arms.levels else ""
    rules = "; ".join(f"{arms[arm]} if {rule.text}" for arm, rule in conditions.items())
    return [f"Arms: {coding}", *([f"Open arms{source}: {rules}"] if rules else [])]


def _penalty(stage: StageResults) -> str:
    options, record = stage._fit.options, stage._record
    rules = options.rules(stage.whole.n_stages)
    if options.method == "hard-threshold":
        return f"Penalty: none; effects are handed back only where p < {options.alpha:g}"
    if not record.shrunk:
        return "Penalty: none" + (" at the first stage" if options.method == "pq" else "")
    what = "none, with the oracle's effects held at zero"
    if options.method == "pq":
        how = {"auto": "auto", "cv": "cross-validated"}.get(str(rules[stage.number]), "given")
        name = "SCAD" if options.penalty == "scad" else "adaptive lasso"
        name += (
            " by LQA" * (options.solver == "lqa") + ", on main effects too" * options.penalize_main
        )
        what = f"{name}, lambda = {record.lam:.3g} ({how})"
    if record.zero_share and not record.has_zero_subgroup:
        return f"Penalty: {what}; effects shrunk, no subgroup at zero"
    unit = "subjects" if len(stage.arms) == 2 else "subjects' pairs of arms"
    return f"Penalty: {what}; zero effect for {record.zero_share:.0%} of {unit}"


def _weights(stage: StageResults) -> list[str]:
    spec, overlap = stage.whole.model.study.spec.stages[stage.number - 1], stage._record.overlap
    facts = [f"Weights: {spec.weight.strip('<>')}"] if spec.weight else []
    if overlap is not None:
        facts.append(
            f"Overlap: {'fitted' if spec.propensity else 'known'} propensities from "
            f"{overlap[:, 0].min():.3f} to {overlap[:, 2].max():.3f}; effective n per arm "
            + ", ".join(f"{size:,.0f}" for size in overlap[:, 3])
        )
    return facts


def _covariance(stage: StageResults) -> str:
    clusters = f" over {stage._fit.n_clusters:,} clusters" if stage._fit.n_clusters else ""
    later = ", through later stages" if stage.number < stage.whole.n_stages else ""
    return f"Covariance: {stage.cov_type} sandwich{clusters}{later}"
