"""One worker's share of a study: drawing data sets, and applying the fits to them."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pqstats import fitting
from pqstats.arrays import Array
from pqstats.data.table import Table
from pqstats.errors import DataError, DroppedRowsWarning, SolverError, listing
from pqstats.estimation.stack import shape_of
from pqstats.model import PQL
from pqstats.options import Options
from pqstats.regimes.rules import embedded
from pqstats.regimes.strata import Strata
from pqstats.results.fit import PQLResults
from pqstats.simulation.measures import ANSWERS
from pqstats.simulation.smart import Smart
from pqstats.simulation.template import Template
from pqstats.study import Study


@dataclass
class Runner:
    """Each data set is read, or fills a `Template`. Those of one shape are fitted together."""

    generator: Any
    fits: list[Any]
    targets: list[str]
    n: int
    alpha: float

    def run(self, reps: range, rng: np.random.Generator) -> tuple[Array, list[str]]:
        """The answers (data sets, fits, targets, `ANSWERS`), and why any fits failed."""
        answers = np.full((len(reps), len(self.fits), len(self.targets), len(ANSWERS)), np.nan)
        failures: list[str] = []
        waiting: dict[tuple[int, str, Hashable], list[tuple[PQL, Array]]] = defaultdict(list)
        options = [_stackable_options(fit) for fit in self.fits]
        # Aims do not depend on a fit's options. A function answers for itself.
        given_aims = [index for index, fit in enumerate(self.fits) if not callable(fit)]
        aims = self._aims if given_aims else []
        model = None
        for by_fit in answers:
            try:
                model, data, strata = self._draw(rng, model)
            except DataError as error:
                failures += [str(error)] * len(self.fits)
                continue
            if aims:
                failures += self._meet_aims(model, strata, [by_fit[k] for k in given_aims])
            design = model.study.design
            for index, (answer, fit) in enumerate(zip(by_fit, self.fits)):
                if len(aims) == len(self.targets) and not callable(fit):
                    continue
                stacks = options[index] and design.model.supports_stacking
                if stacks and (shape := shape_of(design.trial)):
                    cov_type = fit.get("cov_type") or design.default_cov_type
                    waiting[index, cov_type, shape].append((model, answer))
                else:
                    failures += self._fit_alone(model, data, fit, answer)
        for (index, cov_type, _), group in waiting.items():
            fit = {**self.fits[index], "cov_type": cov_type}
            failures += self._fit_together(group, fit, Options(**fit))
        return answers, failures

    @cached_property
    def _aims(self) -> list[str]:
        """The targets that need no Q-learning fit."""
        is_smart = isinstance(self.generator, Smart)
        return [name for name in self.targets if is_smart and name in self.generator.aims]

    @cached_property
    def _template(self) -> Template | None:
        # A subclass may draw other data, and a fit that cannot be stacked may read the frame.
        if type(self.generator) is Smart and all(map(_stackable_options, self.fits)):
            return Template(self.generator)
        return None

    def _draw(
        self, rng: np.random.Generator, previous: PQL | None
    ) -> tuple[PQL, Any, Strata | None]:
        """A new data set's model, with its frame or else its strata from the template."""
        if self._template is None:
            data = self.generator.sample(self.n, rng)
            return self._model(data, previous), data, None
        path, outcome = self.generator.paths.draw(self.n, rng)
        if self._template.is_filled_by(path):
            model, strata = self._template.fill(path, outcome)
            return model, None, strata
        data = self.generator.paths.frame(path, outcome)
        return self._model(data, None), data, None

    def _meet_aims(self, model: PQL, strata: Strata | None, answers: list[Array]) -> list[str]:
        aims = self.generator.aims
        if why := model.study.design.too_many_terms:
            return [why] * len(answers)
        try:
            if strata is None or self._template is None:
                strata = Strata(model.study, aims.by, [])
                regimes = embedded(strata)
            else:
                regimes = self._template.regimes
            found = aims.answers(self._aims, strata, regimes, self.alpha)
        except DataError as error:
            return [str(error)] * len(answers)
        for answer in answers:
            self._place(list(found), np.array(list(found.values())), answer)
        return []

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
        self._place(*_answers(result, self.alpha), answer)

    def _place(self, names: list[str], values: Array, answer: Array) -> None:
        place = {name: row for row, name in enumerate(names)}
        found = [index for index, name in enumerate(self.targets) if name in place]
        answer[found] = values[[place[self.targets[index]] for index in found]]


def _stackable_options(fit: Any) -> Options | None:
    """The options of ``model.fit(**fit)``, if that can be done for many data sets at once."""
    if callable(fit) or fit.get("zero") is not None:
        return None
    options = Options(**{**fit, "cov_type": fit.get("cov_type") or Options.cov_type})
    return options if options.stackable else None


def _answers(result: Any, alpha: float) -> tuple[list[str], Array]:
    if isinstance(result, PQLResults):
        values = result.record.inference.contrasts().with_interval(alpha)
        if result.model.study.spec.link is not None:
            values[:, 0] = result.value(alpha)
        return ["value", *result.model.exog_names], values.T
    if isinstance(result, pd.DataFrame) and set(ANSWERS) <= set(result):
        return list(result.index), result[ANSWERS].to_numpy(float)
    if not hasattr(result, "conf_int"):
        raise ValueError(
            f"A fit returned a {type(result).__name__}. Return results with params, bse and "
            f"conf_int, or a frame with the columns {listing(ANSWERS)}, such as a table()."
        )
    values = np.column_stack([result.params, result.bse, result.conf_int(alpha)])
    if not hasattr(result, "value"):
        return list(result.params.index), values
    return [*result.params.index, "value"], np.vstack([values, result.value(alpha)])
