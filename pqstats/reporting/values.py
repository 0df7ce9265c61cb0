"""The summary of regimes' values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from pqstats.nuisance.censored_outcome import CensoringRecord
from pqstats.reporting.grid import Grid
from pqstats.reporting.notes import censoring_note
from pqstats.reporting.numbers import decimals_for, fixed, level, p_value
from pqstats.reporting.report import Report
from pqstats.reporting.simple_table import EscapedTable
from pqstats.reporting.summary import Summary

METHODS = {
    "ipw": "inverse probability weighting",
    "aipw": "augmented inverse probability weighting",
    "cross-fitted": "cross-fitted augmented inverse probability weighting",
}


@dataclass(frozen=True)
class Allocation:
    """Where one treatment's probabilities came from."""

    treatment: str
    source: str  # "known", "modelled" or "shares"
    columns: list[str]  # of the model, or of the shares' strata


@dataclass(frozen=True)
class ValueFacts:
    """How some regimes' values were estimated."""

    outcome: str
    method: str  # a key of METHODS
    maximize: bool
    allocations: list[Allocation]
    nobs: int
    n_dropped: int
    n_clusters: int
    imputations: int
    sampling_weights: bool
    dropout_weights: bool
    censoring: CensoringRecord | None = None


class ValuesSummary(Summary):
    """The regimes' `table`, with its column `best`, and their `test`: F, its two df and p."""

    def __init__(
        self,
        facts: ValueFacts,
        table: pd.DataFrame,
        test: tuple[float, float, float, float] | None,
        alpha: float,
    ) -> None:
        columns = {"regime": table.index.to_numpy(), **{k: v.to_numpy() for k, v in table.items()}}
        decimals = decimals_for(columns["se"]).tolist()
        estimate, se, lower, upper = (
            list(map(fixed, columns[name].tolist(), decimals))
            for name in ("estimate", "se", "lower", "upper")
        )
        cells = [
            ["Regime", *map(str, columns["regime"])],
            ["n", *map("{:,}".format, columns["n"])],
            ["Mean", *estimate],
            ["SE", *se],
            [f"{level(alpha)} CI", *map("[{}, {}]".format, lower, upper)],
        ]
        notes = ["n counts the patients who followed each regime."]
        if len(table) > 1:
            cells.append(["", *("*" * bool(best) for best in columns["best"])])
            notes.append(
                f"* Cannot be ruled out as best ({'higher' if facts.maximize else 'lower'} is "
                f"better). A best regime is among these with {level(alpha)} confidence. Each "
                "interval is for one regime alone."
            )
        header, *rows = map(list, zip(*cells))
        lines = [f"Patients: {_patients(facts)}", *([] if test is None else [_equality(*test)])]
        title = f"Mean of {facts.outcome} under each regime, by {METHODS[facts.method]}"
        grid = Grid(header, rows, "Regime values", lines)
        Report.__init__(self, title, [grid], notes + _assumptions(facts), columns)

    @cached_property
    def tables(self) -> tuple[EscapedTable, ...]:
        """The regimes, as statsmodels' ``SimpleTable``."""
        return tuple(EscapedTable(grid.header, grid.rows) for grid in self._grids)


def _patients(facts: ValueFacts) -> str:
    clusters = f" in {facts.n_clusters:,} clusters" * bool(facts.n_clusters)
    incomplete = f", and {facts.n_dropped:,} with incomplete records" * bool(facts.n_dropped)
    return f"{facts.nobs:,}{clusters}{incomplete}"


def _equality(statistic: float, df_num: float, df_denom: float, pvalue: float) -> str:
    p = p_value(pvalue)
    p = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
    return f"Test that all are equal: F({df_num:.0f}, {df_denom:.0f}) = {statistic:.2f}, {p}"


def _assumptions(facts: ValueFacts) -> list[str]:
    notes = [_allocation(allocation) for allocation in facts.allocations]
    if facts.method == "cross-fitted":
        notes.append("Each patient is scored under the regime that was learned without their fold.")
    if facts.sampling_weights:
        notes.append("Patients count by their sampling weights.")
    if facts.n_dropped and facts.dropout_weights:
        notes.append("Complete records are weighted for dropout, assumed to be at random.")
    elif facts.n_dropped:
        notes.append("Incomplete records are left out, and taken to be like others on their path.")
    if facts.censoring is not None:
        notes.append(censoring_note(facts.censoring))
    if facts.imputations:
        notes.append(f"{facts.imputations} imputations are pooled by Rubin's rules.")
    kind = "cluster-robust" if facts.n_clusters else "robust"
    which = "any probabilities" + " but those of censoring" * bool(facts.censoring)
    return [*notes, f"SEs are {kind}, and allow for estimating {which}."]


def _allocation(allocation: Allocation) -> str:
    treatment, columns = allocation.treatment, ", ".join(allocation.columns)
    if allocation.source == "known":
        return f"{treatment} was assigned with the probabilities that were given."
    if allocation.source == "modelled" and columns:
        return (
            f"{treatment} has probabilities from a logit model on {columns}, which is assumed to "
            "leave out no confounder."
        )
    within = f" within {columns}" * bool(columns)
    return f"{treatment} is assumed to be randomised, with the arms' observed shares{within}."
