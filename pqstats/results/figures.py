"""The frames that a stage's plots draw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pqstats import diagnostics
from pqstats.data.table import Subset
from pqstats.errors import DataError, listing
from pqstats.options import penalized_stages
from pqstats.regimes.decision import Decision
from pqstats.reporting.facts import EffectCurves, EffectFacts
from pqstats.reporting.labels import profile_labels
from pqstats.results.effects import arm_pairs, effects_table, profiles_table
from pqstats.terms import effect_terms

CURVE_POINTS = 200
# A path labels up to this many profiles. With more, it shows a spread of subjects.
MOST_LABELLED, MOST_LINES = 10, 60


def effect_facts(decision: Decision, arms: Any) -> EffectFacts:
    coder, spec = decision.coder, decision.study.spec
    pairs = [(coder.arms[a], coder.arms[b]) for a, b in arm_pairs(coder, arms).values()]
    stage = decision.number if len(spec.stages) > 1 else None
    return EffectFacts(stage, spec.outcome, spec.maximize, coder.treatment, pairs, spec.link)


def variable_to_follow(decision: Decision, along: str | None, data: Any) -> str | None:
    """The variable to plot effects along: the one asked for, or else the first continuous one."""
    rows, values = decision.encode(data).rows, decision.coder.tailoring_values
    if not rows.size:
        raise DataError("No row of data has an effect at this stage. Give eligible, complete rows.")
    numeric = [name for name in values if rows[name].as_covariate().labels is None]
    if along is not None and along not in numeric:
        raise ValueError(f"along must be a numeric tailoring variable: {listing(numeric)}.")
    kept_first = sorted(numeric, key=lambda name: name not in decision.rule.coder.tailoring_values)
    return along or next((name for name in kept_first if not values[name]), None)


def labelled_profiles(
    decision: Decision, data: Any, alpha: float, arms: Any
) -> dict[str, pd.DataFrame]:
    """By fit, the table of profiles, with each described in its index."""
    count, tables = len(decision.coder.tailoring_columns), {}
    for name, fit in _compared(decision).items():
        table = profiles_table(fit, data, alpha, arms)
        tables[name] = table.iloc[:, count:].set_axis(profile_labels(table, count))
    return tables


def effect_curves(
    decision: Decision, along: str, data: Any, alpha: float, arms: Any
) -> EffectCurves:
    coder, rows = decision.coder, decision.encode(data).rows
    seen = np.sort(rows[along].as_numbers().values)
    held = {name: _typical(rows, name) for name in coder.tailoring_columns if name != along}
    # Between a few values there may be no effect, as there is none between the levels of C(x).
    is_few = bool(coder.tailoring_values[along])
    points = np.unique(seen) if is_few else np.linspace(seen[0], seen[-1], CURVE_POINTS)
    grid = pd.DataFrame({along: points, **held})
    # Bands for every pair would hide each other, so each arm is set against the first.
    pairs = dict(list(arm_pairs(coder, arms).items())[: len(coder.arms) - 1])
    tables, decision = {}, replace(decision, hypothetical=True)
    for name, pair in pairs.items():
        labels = [coder.arms[arm] for arm in pair]
        table = effects_table(decision, grid, alpha, labels)
        if len(pairs) == 1 and decision.record.shrunk:
            table["unpenalized"] = effects_table(decision.unpenalized, grid, alpha, labels).effect
        tables[name] = table.set_axis(grid[along])
    return EffectCurves(along, seen, held, tables)


def penalty_path(decision: Decision) -> pd.DataFrame:
    fit, coder = decision.fit, decision.coder
    is_penalized = fit.options.select or decision.number in penalized_stages(len(fit.stages))
    if fit.options.method != "pq" or not is_penalized:
        raise ValueError("This stage has no penalty, so it has no path over lam.")
    lams, psi, (grid, errors) = diagnostics.penalty_path(
        fit, decision.study.design, decision.number
    )
    path = pd.DataFrame(psi, pd.Index(lams, name="lam"), coder.names[len(coder.main_names) :])
    # A saved curve's λs can differ from these in the last digit.
    on_grid = np.isclose(lams[:, None], grid, atol=0)
    path["cv_error"] = np.where(on_grid.any(axis=1), errors[on_grid.argmax(axis=1)], np.nan)
    return path


def terms_on_path(decision: Decision) -> pd.DataFrame:
    """Each tailoring term's size in SEs, over falling multiples of the rule's penalty."""
    multipliers, sizes = diagnostics.term_sizes(
        decision.fit, decision.study.design, decision.number
    )
    terms = effect_terms(decision.coder)
    by_term = {":".join(t): size for t, size in zip(terms, sizes.T[-len(terms) :]) if t}
    return pd.DataFrame(by_term, multipliers)


def effects_on_path(decision: Decision, path: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Effects over λ, with a column per profile and pair, and whether the columns are labelled."""
    coder, labels = decision.coder, None
    table = None if coder.continuous else profiles_table(decision, None, 0.05, None)
    if table is not None and len(table) <= MOST_LABELLED:
        count = len(coder.tailoring_columns)
        distinct = table.iloc[:, :count].drop_duplicates().set_axis(coder.tailoring_columns, axis=1)
        encoded = decision.encode(distinct if count else distinct[:1])
        shown, labels = np.arange(encoded.rows.size), profile_labels(table, count)
    else:
        encoded = decision.encode(None)
        q = decision.unpenalized.scores(encoded.tailoring)
        places = np.linspace(0, encoded.rows.size - 1, MOST_LINES).round().astype(int)
        shown = np.argsort(q[1] - q[0])[np.unique(places)]
    psi = path.to_numpy()[:, : len(coder.kept)]
    effects = 2 * coder.coding.half_effects(encoded.tailoring[:, shown], psi)
    effects = effects.swapaxes(1, 2)[:, coder.coding.open_pairs(encoded.is_open[:, shown]).T]
    return pd.DataFrame(effects, path.index, labels), labels is not None


def _compared(decision: Decision) -> dict[str, Decision]:
    if not decision.record.shrunk:
        return {"": decision}
    return {"Penalized": decision, "Unpenalized": decision.unpenalized}


def _typical(rows: Subset, name: str) -> Any:
    """The commonest label, or the middle number among those seen."""
    column = rows[name].as_covariate()
    if column.labels is None:
        return np.quantile(column.values, 0.5, method="lower")
    return column.labels[np.bincount(column.values).argmax()]
