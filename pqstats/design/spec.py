"""A model as the user wrote it, with every name resolved and checked."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pqstats.data.conditions import Condition
from pqstats.data.expressions import Expression
from pqstats.data.formulas import Term, factor_names
from pqstats.estimation.links import LINKS, Link


@dataclass
class StageSpec:
    formula: str
    treat: str
    reward: Expression | None
    treatment: str  # its column
    main: list[Term]
    tailoring: list[Term]
    joined: list[Term]  # main effects that came from the tailoring variables
    expressions: dict[str, Expression]
    eligible: Condition | None = None
    weight: str | None = None
    available: dict[Any, Condition] | None = None  # None: find the open arms from the data
    propensity: list[Term] | None = None
    # Columns of known probabilities, by arm or in the arms' order.
    probabilities: dict[Any, str] | list[str] | None = None
    dropout: list[Term] | None = None  # None: model staying on the whole history
    # Apart from `expressions`, since a gap in these leaves a record complete.
    dropout_expressions: dict[str, Expression] = field(default_factory=dict)
    event: Expression | None = None  # of Surv(time, event), whose time is the `reward`

    @property
    def outcomes(self) -> list[Expression]:
        return list(filter(None, [self.reward, self.event]))

    @property
    def conditions(self) -> list[Condition]:
        return list(filter(None, [self.eligible, *(self.available or {}).values()]))

    @property
    def columns_to_come(self) -> list[str]:
        """Those that are unknown before the decision: its treatment and its outcomes."""
        # Of several columns, as in a change from baseline, some may be known.
        lone = [each.columns[0] for each in self.outcomes if len(set(each.columns)) == 1]
        return [self.treatment, *lone]

    @property
    def dropout_columns(self) -> list[str]:
        return [name for factor in self.dropout_expressions.values() for name in factor.columns]

    def columns_of(self, *term_lists: list[Term]) -> list[str]:
        names = factor_names(*term_lists)
        return list(dict.fromkeys(c for name in names for c in self.expressions[name].columns))

    @property
    def probability_columns(self) -> list[str]:
        known = self.probabilities or []
        return list(known.values() if isinstance(known, dict) else known)

    @property
    def covariates(self) -> list[str]:
        """The columns that are read before treatment."""
        terms = self.columns_of(self.main, self.tailoring, self.propensity or [])
        return terms + self.probability_columns


@dataclass
class Survival:
    """The options of a censored time. The lists have an entry per stage."""

    horizon: float  # infinite if none was given, which is refused once the times are known
    estimand: str
    starts: list[str | float | None]  # a column, or one time for everyone
    conditions: list[Condition | None]  # the user's; a stage's `eligible` also needs its start


@dataclass
class Spec:
    stages: list[StageSpec]
    missing: str
    maximize: bool
    groups: str | None = None
    family: str = "gaussian"
    survival: Survival | None = None

    @property
    def link(self) -> Link | None:
        """None for least squares."""
        return LINKS.get(self.family)

    @property
    def outcome(self) -> str:
        rewards = filter(None, (stage.reward for stage in self.stages))
        name = " + ".join(reward.name if reward.code else reward.columns[0] for reward in rewards)
        if self.survival is None:
            return name
        form = "min({}, {:.15g})" if self.survival.estimand == "rmst" else "I({} > {:.15g})"
        return form.format(name, self.survival.horizon)

    def dropout_terms(self, number: int) -> list[str] | None:
        """A stage's given terms for the logit of staying. A censored time has no such logit."""
        terms = self.stages[number - 1].dropout
        if terms is None or self.survival:
            return None
        return [":".join(term) for term in terms if term]

    @property
    def final_reward(self) -> Expression:
        assert self.stages[-1].reward is not None
        return self.stages[-1].reward

    @property
    def expressions(self) -> list[Expression]:
        found = []
        for stage in self.stages:
            found += [*stage.expressions.values(), *stage.outcomes]
            found += stage.dropout_expressions.values()
            for condition in stage.conditions:
                found += condition.tests
        return found

    @property
    def columns(self) -> list[str]:
        """Every column that the model reads."""
        names = [self.groups, *(name for e in self.expressions for name in e.columns)]
        for stage in self.stages:
            names += [stage.treatment, stage.weight, *stage.covariates]
        return list(dict.fromkeys(filter(None, names)))
