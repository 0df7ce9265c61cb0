"""The paths that a patient can take through a two-stage trial, read from a planner's numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pqstats.arrays import Array
from pqstats.checks import is_number
from pqstats.errors import listing

# A first arm, and whether the patient responded to it.
History = tuple[str, bool]


@dataclass
class Paths:
    """Arrays are (paths,). `options` holds the second arms of each history that has a choice."""

    first: pd.Categorical
    responded: Array
    second: pd.Categorical
    share: Array
    mean: Array
    sd: Array
    options: dict[History, list[str]]

    def columns(self, path: Array) -> dict[str, Any]:
        """The treatments and responses of patients who took these paths."""
        return {"A1": self.first[path], "responded": self.responded[path], "A2": self.second[path]}

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The path and the outcome of `n` random patients."""
        path = rng.choice(len(self.share), n, p=self.share)
        return path, self.mean[path] + self.sd[path] * rng.standard_normal(n)

    def frame(self, path: Array, outcome: Array) -> pd.DataFrame:
        return pd.DataFrame({**self.columns(path), "Y": outcome})

    def population(self) -> pd.DataFrame:
        """Pairs of patients at each path's mean ± its SD, with the path's `share` as a weight."""
        # A model must have more rows than terms, and these grow with the second arms.
        pairs = len(self.second.categories)
        path = np.tile(np.arange(len(self.share)), 2 * pairs)
        outcome = np.tile(np.concatenate([self.mean - self.sd, self.mean + self.sd]), pairs)
        return self.frame(path, outcome).assign(share=self.share[path])

    @cached_property
    def tailoring(self) -> list[str]:
        """The columns that vary among those who are randomised again."""
        levels = map(set, zip(*self.options))
        return [name for name, seen in zip(["A1", "responded"], levels) if len(seen) > 1]

    @property
    def eligible(self) -> str | None:
        """The condition for being randomised again, or None where everyone is."""
        arms, responses = (list(dict.fromkeys(values)) for values in zip(*self.options))
        tests = [f"A1 in {arms!r}"] if len(arms) < len(self.first.categories) else []
        if len(responses) == 1:
            tests.append("responded" if responses[0] else "not responded")
        return " and ".join(tests) or None

    @property
    def available(self) -> dict[str, str]:
        """The condition for each second arm that is closed to some of them."""
        conditions = {}
        for arm in self.second.categories:
            histories = [history for history, arms in self.options.items() if arm in arms]
            if len(histories) < len(self.options):
                conditions[arm] = " or ".join(dict.fromkeys(self._tests(histories)))
        return conditions

    def _tests(self, histories: list[History]) -> list[str]:
        """A test for each history, on only the columns that decide between them and the rest."""
        by_arm = {(first, r) for first, r in self.options if (first, not r) in self.options}
        whole_arms = all((first, not r) in histories for first, r in by_arm & set(histories))
        responses = {r for _, r in histories}
        whole_responses = all(h in histories for h in self.options if h[1] in responses)
        tests = []
        for first, responded in histories:
            arm, response = f"A1 == {first!r}", "responded" if responded else "not responded"
            both = f"({arm} and {response})"
            tests.append(response if whole_responses else arm if whole_arms else both)
        return tests


def read_paths(response: Any, responders: Any, non_responders: Any, sd: Any) -> Paths:
    if not isinstance(response, Mapping) or len(response) < 2:
        raise ValueError(
            "response must map two or more first arms to their response rates, as in "
            f"{{'drug': 0.4, 'therapy': 0.3}}; got {response!r}."
        )
    if not _is_sd(sd):
        raise ValueError(f"sd must be a positive number, not {sd!r}.")
    groups = {True: ("responders", responders), False: ("non_responders", non_responders)}
    for name, means in groups.values():
        if not isinstance(means, Mapping) or set(means) != set(response):
            raise ValueError(
                f"{name} must be a mapping with an entry for each first arm "
                f"({listing(response)}) and no other; got {means!r}."
            )
    rows, options = [], {}
    for arm, rate in response.items():
        if not (is_number(rate) and 0 < rate < 1):
            raise ValueError(f"response[{arm!r}] must lie between 0 and 1, not {rate!r}.")
        for responded, (name, means) in groups.items():
            cells = _cells(f"{name}[{arm!r}]", means[arm], sd)
            share = (rate if responded else 1 - rate) / len(response) / len(cells)
            rows += [(str(arm), responded, second, share, *cells[second]) for second in cells]
            if len(cells) > 1:
                options[str(arm), responded] = list(map(str, cells))
    _check_design(options)
    first, responses, second, shares, mean, sds = zip(*rows)
    return Paths(
        _in_order(first),
        np.array(responses),
        _in_order(second),
        np.array(shares, dtype=float),
        np.array(mean),
        np.array(sds),
        options,
    )


def _cells(place: str, entry: Any, sd: float) -> dict[str | None, tuple[float, float]]:
    """One history's mean and SD by second arm, which is None where there is no choice."""
    if not isinstance(entry, Mapping):
        return {None: _mean_and_sd(place, entry, sd)}
    if len(entry) < 2:
        raise ValueError(
            f"{place} needs two second arms or more. Where there is no choice, give the mean alone."
        )
    return {str(arm): _mean_and_sd(f"{place}[{arm!r}]", cell, sd) for arm, cell in entry.items()}


def _mean_and_sd(place: str, cell: Any, sd: float) -> tuple[float, float]:
    # Only a tuple is a pair: a list of two would more likely be the means of two arms.
    mean, sd = cell if isinstance(cell, tuple) and len(cell) == 2 else (cell, sd)
    if not (is_number(mean) and np.isfinite(mean) and _is_sd(sd)):
        raise ValueError(
            f"{place} must be a mean, or a tuple of a mean and a positive SD; got {cell!r}. "
            "Second arms go in a mapping, as in {'augment': 8, 'switch': 6}."
        )
    return float(mean), float(sd)


def _is_sd(value: Any) -> bool:
    return is_number(value) and 0 < value < np.inf


def _check_design(options: dict[History, list[str]]) -> None:
    if not options:
        raise ValueError(
            "Nobody is randomised again. Give some group its second arms, as in "
            "non_responders={'drug': {'augment': 8, 'switch': 6}, ...}."
        )
    arms, responses = map(set, zip(*options))
    if len(options) < len(arms) * len(responses):
        raise ValueError(
            "Every first arm that has a second randomisation must have it for the same patients: "
            "responders, non-responders or both. Write any other design as a Scenario."
        )


def _in_order(arms: tuple[str | None, ...]) -> pd.Categorical:
    return pd.Categorical(arms, [arm for arm in dict.fromkeys(arms) if arm is not None])
