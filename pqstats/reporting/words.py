"""A regime as sentences, in the user's labels."""

from __future__ import annotations

from collections.abc import Iterable

from pqstats.arrays import Array
from pqstats.regimes.advice import Advice, Spline, Support
from pqstats.regimes.cases import Between, Cases, Clause, OneOf
from pqstats.regimes.scores import Scores
from pqstats.reporting.labels import arm_name, as_product
from pqstats.reporting.numbers import level, percent, shortest

NO_EVIDENCE = "no evidence either way"
PARTIAL = " (for profiles like these patients')"


def describe_regime(stages: list[Advice], n_stages: int, alpha: float) -> str:
    """For each stage, how far the intervals support its rule, and then the rule."""
    lines = [line for advice in stages for line in _stage(advice, n_stages)]
    if stages[0].number < n_stages:
        lines.append("An earlier stage's rule assumes the best treatment at every later stage.")
    if stages[0].support is None:
        return "\n".join([*lines, "To judge the rule, use cross_fitted_value()."])
    together = "all subgroups" + " and stages" * (n_stages > 1)
    return "\n".join([*lines, f"Support is by {level(alpha)} intervals for {together} at once."])


def _stage(advice: Advice, n_stages: int) -> list[str]:
    where = f"where {advice.eligible}" if advice.eligible else ""
    if n_stages > 1:
        where = f"Stage {advice.number}" + f" ({where})" * bool(where)
    verdict = ": ".join(filter(None, [where, _verdict(advice.support)]))
    supported = _supported(advice, advice.support) if advice.support else []
    return [verdict[0].upper() + verdict[1:], *supported, f"  Fitted rule: {_rule(advice)}"]


def _supported(advice: Advice, support: Support) -> list[str]:
    """Lines on what the intervals support, where that is not the whole rule."""
    if support.share == 1:
        return []
    lines, cases = [], support.cases
    if cases and cases.clauses:
        lines.append(f"  Supported: {_cases(advice, cases, with_no_advice=False)}")
    elif cases is None and support.any and support.share is not None:
        lines.append('  To see for whom, one patient at a time: recommend(alpha=..., ties="?")')
    if support.ruled_out:
        shares = support.ruled_out.items()
        listed = "; ".join(f"{_arm(advice, arm)} for {percent(share)}" for arm, share in shares)
        lines.append(f"  Ruled out: {listed} of those to whom it is open")
    return lines


def _verdict(support: Support | None) -> str:
    if support is None:
        return "the model has too many terms for intervals, so this rule may be noise."
    if not support.any and support.ruled_out:
        return "the intervals single out no best arm, so the choice may be noise."
    if not support.any:
        return "the intervals support no part of this rule, which may be noise."
    if support.share is not None:
        return f"the intervals support this rule for {percent(support.share)} of patients."
    if support.cases is None:
        return (
            "the arms differ beyond chance; give data with every variable in treat to see how far "
            "that supports this rule."
        )
    return f"the intervals support {'all' if support.cases.otherwise else 'part'} of this rule."


def _rule(advice: Advice) -> str:
    rule = advice.rule
    if isinstance(rule, Spline):
        variables = " and ".join(rule.variables)
        return f"it follows a spline in {variables}; see plot_effects(), or call recommend()"
    text = _scores(advice, rule) if isinstance(rule, Scores) else _cases(advice, rule)
    return text + PARTIAL * rule.partial


def _cases(advice: Advice, cases: Cases, with_no_advice: bool = True) -> str:
    parts = [
        f"{_give(advice, arms)} if {', or if '.join(map(_clause, clauses))}"
        for arms, clauses in cases.clauses.items()
    ]
    if cases.otherwise or with_no_advice:
        parts.append("otherwise " * bool(parts) + _give(advice, cases.otherwise))
    return "; ".join(parts)


def _give(advice: Advice, arms: Iterable[int]) -> str:
    names = " or ".join(_arm(advice, arm) for arm in arms)
    return f"give {names}" if names else NO_EVIDENCE


def _arm(advice: Advice, position: int) -> str:
    return arm_name(advice.treatment, advice.arms[position])


def _clause(tests: Clause) -> str:
    return " and ".join(_one_of(t) if isinstance(t, OneOf) else _between(t) for t in tests)


def _one_of(test: OneOf) -> str:
    listed = ", ".join(map(str, test.values))
    return f"{test.name} = {listed}" if len(test.values) == 1 else f"{test.name} in ({listed})"


def _between(test: Between) -> str:
    lower, upper = test.lower, test.upper
    if lower and upper and lower.value == upper.value:
        return f"{test.name} = {shortest(lower.value)}"
    if lower and not upper:
        return f"{test.name} {'>' if lower.in_lower else '>='} {shortest(lower.value)}"
    assert upper is not None
    start = f"{shortest(lower.value)} {'<' if lower.in_lower else '<='} " if lower else ""
    return f"{start}{test.name} {'<=' if upper.in_lower else '<'} {shortest(upper.value)}"


def _scores(advice: Advice, rule: Scores) -> str:
    names = [_arm(advice, arm) for arm in rule.arms]
    columns = [as_product(name, rule.levels) for name in rule.columns]
    sums = [_sum(slopes, columns) for slopes in rule.slopes]
    closed = "".join(f"; {_arm(advice, a)} is open only if {c}" for a, c in rule.open_if.items())
    if len(names) > 2:
        scores = "; ".join(f"{name}: {text}" for name, text in zip(names, sums))
        return f"give the arm with the highest score ({scores}){closed}"
    tied = f"; {NO_EVIDENCE} if that is 0, up to rounding" if rule.has_ties else ""
    return f"give {names[1]} if {sums[1]} > 0{tied}; otherwise give {names[0]}{closed}"


def _sum(slopes: Array, columns: list[str]) -> str:
    terms = [
        f"{'-' if slope < 0 else '+'} {shortest(abs(slope))}" + f"*{name}" * (name != "Intercept")
        for slope, name in zip(slopes.tolist(), columns)
        if slope
    ]
    text = " ".join(terms) or "+ 0"
    return text[2:] if text[0] == "+" else f"-{text[2:]}"
