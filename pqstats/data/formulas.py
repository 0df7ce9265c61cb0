"""One stage's formulas, as lists of terms."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from itertools import groupby

import patsy
from patsy.infix_parser import ParseNode

from pqstats.data.conditions import quote_backticks
from pqstats.errors import DataError

# A term is the names of the factors that it multiplies; the intercept has none.
Term = tuple[str, ...]
MAX_TERMS = 1000


@dataclass
class StageFormula:
    reward: str | None
    treatment: str
    main: list[Term]
    tailoring: list[Term]
    joined: list[Term]


def parse_stage(formula: str, treat: str) -> StageFormula:
    rewards, main = parse(formula)
    treatments, tailoring = parse(treat if "~" in treat else f"{treat} ~ 1")
    if len(rewards) > 1 or any(len(term) != 1 for term in rewards):
        raise DataError(f"{formula!r} has several outcomes. Write a sum as I(a + b).")
    if len(treatments) != 1 or len(treatments[0]) != 1 or not tailoring:
        raise DataError(
            f"treat={treat!r} must have one treatment column left of ~ and its tailoring "
            "variables right of it, as in 'A ~ x'. Write 'A ~ 1' for no tailoring."
        )
    present = {frozenset(term) for term in main}
    joining = [term for term in tailoring if term and frozenset(term) not in present]
    if joining and "-" in formula:
        # patsy applies a removal only to the terms written before it.
        written = " + ".join(":".join(term) for term in joining)
        right = re.sub(r"^\s*-", "1 -", formula.split("~", 1)[-1])
        left_standing = {frozenset(term) for term in parse(f"~ {written} + {right}")[1]}
        joining = [term for term in joining if frozenset(term) in left_standing]
    return StageFormula(
        rewards[0][0] if rewards else None, treatments[0][0], main + joining, tailoring, joining
    )


def parse(formula: str) -> tuple[list[Term], list[Term]]:
    """The terms left and right of ~."""
    if not isinstance(formula, str):
        raise TypeError(f"A formula must be a string such as 'y ~ x', not {formula!r}.")
    code = re.sub(r"~\s*-(?!\s*[01]\b)", "~ 1 -", quote_backticks(formula))
    try:
        tree = patsy.parse_formula.parse_formula(code)
        tree.args = [_shallow(side) for side in tree.args]
        if _most_terms(tree) > 20 * MAX_TERMS:
            raise DataError(
                f"{formula!r} expands to more than the limit of {MAX_TERMS:,} terms. "
                "Write fewer interactions."
            )
        description = patsy.ModelDesc.from_formula(tree)
    except patsy.PatsyError as error:
        raise DataError(f"cannot read the formula. Correct it where marked: {error}") from None
    except RecursionError:
        raise DataError(
            "the formula has hundreds of removals or nested parts. Write it as a plain sum."
        ) from None
    left, right = (
        [tuple(factor.name() for factor in term.factors) for term in side]
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return left, right


def factor_names(*term_lists: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for terms in term_lists for term in terms for name in term))


def _shallow(node: ParseNode) -> ParseNode:
    """The same sum, regrouped. patsy recurses once per +, and fails at about 500 terms."""
    steps = []
    while node.type in ("+", "-") and len(node.args) == 2:
        steps.append(node)
        node = node.args[0]
    # Removals and the intercept act on what precedes them, so they keep their places.
    for is_plain, run in groupby(reversed(steps), _adds_plain_terms):
        for step in [_halved(list(run))] if is_plain else run:
            node = ParseNode(step.type, step.token, [node, step.args[1]], step.origin)
    return node


def _adds_plain_terms(step: ParseNode) -> bool:
    return step.type == "+" and step.args[1].type in ("PYTHON_EXPR", ":", "*")


def _halved(steps: list[ParseNode]) -> ParseNode:
    """One step that adds all that `steps` add."""
    if len(steps) == 1:
        return steps[0]
    first, second = _halved(steps[: len(steps) // 2]), _halved(steps[len(steps) // 2 :])
    both = ParseNode("+", second.token, [first.args[1], second.args[1]], second.origin)
    return ParseNode("+", first.token, [first.args[0], both], second.origin)


def _most_terms(node: ParseNode) -> int:
    """A bound on the terms that a formula expands to, found without expanding it."""
    sizes = [_most_terms(child) for child in node.args]
    if node.type in ("*", ":") and len(sizes) == 2:
        return sizes[0] * sizes[1] + (sum(sizes) if node.type == "*" else 0)
    if node.type == "**" and node.args[1].type in ("NUMBER", "ONE"):
        power = min(int(float(node.args[1].token.extra)), sizes[0])
        return sum(math.comb(sizes[0], order) for order in range(1, min(power, 30) + 1))
    return sum(sizes) or 1
