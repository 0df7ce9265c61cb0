"""One stage's formulas, as lists of terms."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from tokenize import TokenError

import patsy
from patsy.infix_parser import ParseNode

from pqstats.data.spelling import quote_backticks
from pqstats.errors import DataError

# A term is the names of the factors that it multiplies; the intercept has none.
Term = tuple[str, ...]
MAX_TERMS = 1000
# The bound on a formula's terms counts repeats, so it gets more room than the terms do.
MAX_UNEXPANDED = 20 * MAX_TERMS


@dataclass(frozen=True)
class StageFormula:
    reward: str | None
    treatment: str
    main: list[Term]
    tailoring: list[Term]
    joined: list[Term]


@lru_cache(maxsize=128)  # imputations, subgroups and simulations repeat their formulas
def parse_stage(formula: str, treat: str) -> StageFormula:
    treatment, tailoring = parse_model(treat if "~" in treat else f"{treat} ~ 1", [])
    reward, main = parse_model(formula, tailoring)
    if treatment is None or not tailoring:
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
        left_standing = {frozenset(term) for term in parse(f"~ {written} + {right}")}
        joining = [term for term in joining if frozenset(term) in left_standing]
    return StageFormula(reward, treatment, main + joining, tailoring, joining)


def parse_model(formula: str, removable: list[Term]) -> tuple[str | None, list[Term]]:
    """The factor left of ~ and the terms right of it, if patsy would keep all that is written.

    `removable` has terms that the formula may remove without naming them first.
    """
    with _reading():
        *left, right = _tree(formula).args
        if left and left[0].type != "PYTHON_EXPR":
            written = formula.partition("~")[0].strip()
            raise DataError(
                f"{formula!r} has several outcomes, or arithmetic, left of ~. Name one column, or "
                f"write I({written}) for arithmetic."
            )
        terms = _terms(right)
        _check_nothing_vanishes(right, removable)
        return (patsy.EvalFactor(left[0].token.extra).name() if left else None), terms


def parse(formula: str) -> list[Term]:
    """The terms right of ~, just as patsy reads them."""
    with _reading():
        return _terms(_tree(formula).args[-1])


def factor_names(*term_lists: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for terms in term_lists for term in terms for name in term))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except patsy.PatsyError as error:
        raise DataError(f"cannot read the formula. Correct it where marked: {error}") from None
    except (SyntaxError, TokenError, AssertionError):
        raise DataError("cannot read the formula. Check its quotes and brackets.") from None
    except RecursionError:
        raise DataError(
            "the formula has hundreds of removals or nested parts. Write it as a plain sum."
        ) from None


def _tree(formula: str) -> ParseNode:
    code = re.sub(r"~\s*-(?!\s*[01]\b)", "~ 1 -", quote_backticks(formula))
    tree = patsy.parse_formula.parse_formula(code)
    tree.args = [_shallow(side) for side in tree.args]
    if _most_terms(tree) > MAX_UNEXPANDED:
        raise DataError(
            f"{formula!r} expands to more than the limit of {MAX_TERMS:,} terms. "
            "Write fewer interactions."
        )
    return tree


def _terms(node: ParseNode) -> list[Term]:
    description = patsy.ModelDesc.from_formula(ParseNode("~", None, [node], node.origin))
    return [tuple(factor.name() for factor in term.factors) for term in description.rhs_termlist]


def _check_nothing_vanishes(side: ParseNode, removable: list[Term]) -> None:
    """Refuse arithmetic that patsy reads as an operation on terms, and that then does nothing."""
    removed: list[Term] = []

    def without_removals(node: ParseNode) -> ParseNode:
        if node.type in ("**", "*", ":") and node.args[0].type == "PYTHON_EXPR":
            first, second = (part.token.extra for part in node.args)
            if node.type == "**" or first == second:
                power = second if node.type == "**" else 2
                raise DataError(
                    f"{first}{node.type}{second} is just {first} in a formula. Write "
                    f"I({first}**{power})."
                )
        if node.type == "-" and len(node.args) == 2:
            removed.extend(filter(None, _terms(node.args[1])))
            return without_removals(node.args[0])
        if not node.args:
            return node
        return ParseNode(node.type, node.token, [*map(without_removals, node.args)], node.origin)

    whole = without_removals(side)
    written = {frozenset(term) for term in _terms(whole) + removable} if removed else set()
    for name in (":".join(term) for term in removed if frozenset(term) not in written):
        raise DataError(
            f"the formula removes {name!r}, which is not among its terms. Delete the removal, or "
            f"put a difference inside I(), as in I(x - {name})."
        )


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
