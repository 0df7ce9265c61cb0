"""One worker's share of a study: drawing data sets, and applying the fits to them."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pqstats import fitting
from pqstats.arrays import Array
from pqstats.data.table import Table
from pqstats.errors import DataError, DroppedRowsWarning, SolverError
from pqstats.estimation.stack import shape_of
from pqstats.model import PQL
from pqstats.options import Options
from pqstats.results.fit import PQLResults
from pqstats.simulation.measures import ANSWERS
from pqstats.study import Study


@dataclass
class Runner:
    """Each data set is read and checked by itself. Those of one shape are then fitted together."""

    generator: Any
    fits: list[Any]
    targets: list[str]
    n: int
    alpha: float

    def run(self, reps: range, rng: np.random.Generator) -> tuple[Array, list[str]]:
        """The answers (data sets, fits, targets, `ANSWERS`), and why any fits failed."""
        answers = np.full((len(reps), len(self.fits), len(self.targets), len(ANSWERS)), np.nan)
        failures: list[str] = []
        waiting: dict[tuple[int, Hashable], list[tuple[PQL, Array]]] = defaultdict(list)
        options: list[Options | None] = []
        model = None
        for by_fit in answers:
            data = self.generator.sample(self.n, rng)
            try:
                model = self._model(data, model)
            except DataError as error:
                failures += [str(error)] * len(self.fits)
                continue
            options = options or [_stackable_options(fit) for fit in self.fits]
            design = model.study.design
            shape = shape_of(design.trial) if design.model.supports_stacking else None
            for index, (answer, fit) in enumerate(zip(by_fit, self.fits)):
                if shape and options[index]:
                    waiting[index, shape].append((model, answer))
                else:
                    failures += self._fit_alone(model, data, fit, answer)
        for (index, _), group in waiting.items():
            failures += self._fit_together(group, self.fits[index], options[index])
        return answers, failures

    def _model(self, data: Any, previous: PQL | None) -> PQL:
        """The generator's model on `data`. Formulas are parsed once for a run of data sets."""
        if previous is None:
            namespace = getattr(self.generator.sample, "__globals__", {})
            with warnings.catch_warnings():
                # Missing values in simulated data are part of the plan.
                warnings.simplefilter("ignore", DroppedRowsWarning)
                return PQL(data=data, **{"eval_env": namespace, **self.generator.model})
        table = Table.of(data)
        table.given.update(previous.study.table.given)
        return PQL.from_study(Study(previous.study.spec, table))

    def _fit_alone(self, model: PQL, data: Any, fit: Any, answer: Array) -> list[str]:
        try:
            self._write(fit(model, data) if callable(fit) else model.fit(**fit), answer)
        except (DataError, SolverError) as error:
            return [str(error)]
        return []

    def _fit_together(self, group: list[tuple[PQL, Array]], fit: Any, options: Any) -> list[str]:
        try:
            records = fitting.run([model.study.design for model, _ in group], options)
        except SolverError:
            # Only the data sets at fault count as failed.
            return [why for model, out in group for why in self._fit_alone(model, None, fit, out)]
        for (model, answer), record in zip(group, records):
            self._write(PQLResults(model, record), answer)
        return []

    def _write(self, result: Any, answer: Array) -> None:
        names, values = _answers(result, self.alpha)
        place = {name: row for row, name in enumerate(names)}
        found = [index for index, name in enumerate(self.targets) if name in place]
        answer[found] = values[[place[self.targets[index]] for index in found]]


def _stackable_options(fit: Any) -> Options | None:
    """The options of ``model.fit(**fit)``, if that can be done for many data sets at once."""
    if callable(fit) or fit.get("zero") is not None:
        return None
    options = Options(**fit)
    return options if options.stackable else None


def _answers(result: Any, alpha: float) -> tuple[list[str], Array]:
    if isinstance(result, PQLResults):
        values = result.record.inference.contrasts().with_interval(alpha)
        if result.model.study.spec.link is not None:
            values[:, 0] = result.value(alpha)
        return ["value", *result.model.exog_names], values.T
    if isinstance(result, pd.DataFrame):
        return list(result.index), result[ANSWERS].to_numpy(float)
    values = np.column_stack([result.params, result.bse, result.conf_int(alpha)])
    if not hasattr(result, "value"):
        return list(result.params.index), values
    return [*result.params.index, "value"], np.vstack([values, result.value(alpha)])
