"""A two-stage trial from its response rates and cell means, with its exact true values."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pqstats.checks import check_flag, is_number
from pqstats.model import PQL
from pqstats.simulation.aims import Aims
from pqstats.simulation.paths import read_paths
from pqstats.simulation.terms import EQUALITY, SCREENING, average_term

# True values are rounded to this many digits of the largest mean or SD, so that ties are exact.
DIGITS = 12


class Smart:
    """A simulated sequential multiple-assignment randomised trial, for `run_study`.

    Patients are randomised to a first arm `A1`, and have `responded` or not. Some are randomised
    again, to `A2`. Arms are equally likely, and the outcome `Y` is normal within each cell.

    Parameters
    ----------
    response : mapping
        Each first arm's response rate. Effects are a later arm less an earlier one, in this order.
    responders, non_responders : mapping
        For each first arm, the mean outcome or, where these patients are randomised again, a
        mapping from their second arms to means. A pair ``(mean, sd)`` gives a cell its own SD.
    sd : float
        The outcome's SD within a cell. A whole arm's is larger where its cells' means differ.
    maximize : bool
        False where a lower outcome is better.
    margin : float
        The term ``"screening"`` asks to rule out every regime that is worse than the best by this
        much or more. By default, that is every regime that is worse at all.

    Attributes
    ----------
    regimes : Series
        The true mean outcome under each embedded regime.
    truth : dict
        The true value of every term that a study can measure: each stage's average effects, the
        regimes and their contrasts, the Q-learning coefficients, and the best regime's
        ``"value"``. For ``"regimes differ"`` it is the range of the regimes' values, and for
        ``"screening"`` the smallest gap that is to be found.

    Examples
    --------
    >>> from pqstats.simulation import Smart
    >>> smart = Smart(
    ...     response={"drug": 0.5, "therapy": 0.4},
    ...     responders={"drug": 10, "therapy": 12},
    ...     non_responders={"drug": {"augment": 8, "switch": 6}, "therapy": 7},
    ...     sd=4,
    ... )
    >>> smart.truth["stage 1: therapy - drug"]
    0.5
    >>> smart.regimes.tolist()
    [9.0, 8.0, 9.0]
    """

    def __init__(
        self,
        response: Mapping[Any, float],
        responders: Mapping[Any, Any],
        non_responders: Mapping[Any, Any],
        *,
        sd: float = 1.0,
        maximize: bool = True,
        margin: float = 0.0,
    ) -> None:
        if not (is_number(margin) and 0 <= margin < np.inf):
            raise ValueError(f"margin must be a number that is 0 or more, not {margin!r}.")
        self.paths = read_paths(response, responders, non_responders, sd)
        self._maximize = check_flag("maximize", maximize)
        # Every cell has its own parameter, so a fit to the population has no error.
        exact = PQL(data=self.paths.population(), weights="share", **self.model).fit("hard-max")
        by = [None, "responded" if "responded" in self.paths.tailoring else None]
        values = exact.embedded_regimes(by=by)
        self.regimes = self._rounded(values.table().estimate).rename("value")
        averages = {k: exact.stage(k).average_effect().estimate for k in (1, 2)}
        contrasts, gaps = values.contrasts().estimate, self._gaps(margin)
        truth = {
            **{average_term(k, pair): x for k in averages for pair, x in averages[k].items()},
            **self.regimes,
            **contrasts,
            EQUALITY: np.ptp(self.regimes),
            **({SCREENING: gaps.min()} if len(gaps) else {}),
            **exact.params,
            "value": exact.value().estimate,
        }
        self.truth: dict[str, float] = self._rounded(pd.Series(truth)).to_dict()
        stages = {average_term(k, pair): k for k in averages for pair in averages[k].index}
        pairs = dict(zip(contrasts.index, combinations(values.names, 2)))
        self.aims = Aims(stages, values.names, pairs, list(gaps.index), by, self._maximize)

    @property
    def cells(self) -> pd.DataFrame:
        """Each path through the trial, with its `share` of the patients, `mean` and `sd`."""
        paths = self.paths
        labels = pd.DataFrame(paths.columns(np.arange(len(paths.share))))
        return labels.assign(share=paths.share, mean=paths.mean, sd=paths.sd)

    @property
    def model(self) -> dict[str, Any]:
        """The arguments of `pqstats.pql`, but for the data. Every cell has its own mean."""
        history = " * ".join(self.paths.tailoring) or "1"
        return {
            "formula": ["~ 1", f"Y ~ {history}"],
            "treat": ["A1 ~ 1", f"A2 ~ {history}"],
            "eligible": [None, self.paths.eligible],
            "available": [{}, self.paths.available],
            "maximize": self._maximize,
        }

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> pd.DataFrame:
        """Simulate `n` patients from a generator or a seed."""
        return self.paths.frame(*self.paths.draw(n, np.random.default_rng(rng)))

    def __repr__(self) -> str:
        cells = self.cells.astype({"A2": object}).fillna({"A2": ""}).to_string(index=False)
        return f"A simulated SMART with {len(self.regimes)} embedded regimes\n{cells}"

    def _gaps(self, margin: float) -> pd.Series:
        """How much worse than the best each regime is, for those that are to be screened out."""
        merit = self.regimes if self._maximize else -self.regimes
        gaps = self._rounded(merit.max() - merit)
        inferior = gaps[(gaps > 0) & (self._rounded(gaps - margin) >= 0)]
        if margin and inferior.empty:
            raise ValueError(
                f"No regime is worse than the best by margin={margin:g}. The largest gap is "
                f"{gaps.max():g}."
            )
        return inferior

    def _rounded(self, values: pd.Series) -> pd.Series:
        largest = max(np.abs(self.paths.mean).max(), self.paths.sd.max())
        # Adding 0 turns -0 into 0.
        return values.round(DIGITS - int(np.ceil(np.log10(largest)))) + 0.0
