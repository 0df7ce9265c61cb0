"""One stage's regression arrays, on the trial's rows."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, blocks, spread, within
from pqstats.design.coder import StageCoder
from pqstats.design.collinearity import identified_columns
from pqstats.design.reading import StageData
from pqstats.estimation.arms import ArmCoding
from pqstats.estimation.basis import (
    inverse_triangle,
    orthonormalize,
    triangle_of,
    triangular_factor,
)
from pqstats.estimation.trial import Choice, Stage
from pqstats.grouping import combine, representatives


def make_stage(
    data: StageData, eligible: Array, rows: Array | None, weight: Array, count: Array
) -> tuple[Stage, StageCoder]:
    """Build a stage from `data`'s `rows`, one for each eligible row (None: all of them)."""
    size, n_main = data.rows.size, len(data.main.names)
    tailoring = data.tailoring.matrix(size, rows)
    arm = data.arms.values if rows is None else data.arms.values.take(rows)
    is_open = np.ones((len(data.labels), len(arm)), dtype=bool)
    if data.is_open is not None:
        is_open = data.is_open if rows is None else data.is_open.take(rows, axis=1)
    coding = ArmCoding(len(data.labels), len(tailoring))
    x = np.empty((n_main + len(coding.kept), len(arm)))
    data.main.fill(x[:n_main], rows)
    total = within(weight * count, eligible)
    for part in blocks(len(arm), len(x)):
        x[n_main:, part] = coding.columns_of(tailoring[:, part], arm[part])

    main_names, candidates, measured = data.main.names, None, tailoring
    if data.too_many_terms:
        # Only the intercept and the treatment's own columns are fitted without a penalty.
        candidates, measured = spread(x, eligible)[None], tailoring[:1]
        x, n_main = x[[0, *range(n_main, n_main + coding.n_arms - 1)]], 1
    columns, places = _with_tailoring(x, main_names[:n_main], measured, data.tailoring.names)
    whole, independent = triangular_factor(columns, total)
    factor, of_main, of_tailoring = whole[: len(x), : len(x)], whole[:, :n_main], whole[:, places]
    if not independent:
        kept = identified_columns(factor, data, coding, tailoring, is_open)
        x, factor = x if len(kept) == len(x) else x[kept], triangle_of(factor[:, kept])
        coding = ArmCoding(coding.n_arms, len(tailoring), kept[kept >= n_main] - n_main)
        kept_main = kept[kept < n_main]
        main_names, of_main = [main_names[index] for index in kept_main], whole[:, kept_main]
        n_main = len(main_names)
    # R's columns have the same cross-products as the rows' have, in far fewer numbers.
    tailoring_factor = triangle_of(of_tailoring)
    tailoring_basis = inverse_triangle(tailoring_factor)
    typical_main = tailoring_basis @ (of_tailoring @ tailoring_basis).T @ of_main
    basis = orthonormalize(x, total, factor)

    profile = None if eligible.all() else np.arange(len(arm))
    if (parts := data.codes(tailoring_only=True)) is not None:
        codes = combine(((c if rows is None else c.take(rows), k) for c, k in parts), len(arm))
        profile, first = codes[0], representatives(codes)
        tailoring, is_open = tailoring.take(first, axis=1), is_open.take(first, axis=1)
    profile = None if profile is None else spread(profile, eligible)
    arm, x = spread(arm, eligible), spread(x, eligible)
    choice = Choice(
        coding,
        tailoring[None],
        is_open[None],
        None if profile is None else profile[None],
        arm[None],
        typical_main[None],
        tailoring_factor[None],
        tailoring_basis[None],
    )
    spec, weighted = data.spec, bool((within(weight, eligible) != 1).any())
    has_intercept = () in spec.main
    stage = Stage(
        x[None], basis[None], n_main, has_intercept, weight[None], eligible[None], weighted, choice
    )
    stage.candidates = candidates
    coder = StageCoder(
        spec.treatment,
        data.labels,
        spec.main,
        spec.tailoring,
        data.factors,
        data.open_arms,
        main_names,
        data.tailoring.names,
        coding.kept.tolist(),
        data.tailoring_values(),
    )
    return stage, coder


def _with_tailoring(
    x: Array, main_names: list[str], tailoring: Array, names: list[str]
) -> tuple[Array, list[int]]:
    """`x` and then any tailoring columns that are no main effect, with each one's place."""
    main = {name: place for place, name in enumerate(main_names)}
    places: list[int] = []
    others: list[Array] = []
    for name, column in zip(names, tailoring):
        # Some of patsy's contrasts give one name to different columns.
        if name in main and (x[main[name]] == column).all():
            places.append(main[name])
        else:
            places.append(len(x) + len(others))
            others.append(column)
    return np.vstack([x, *others]) if others else x, places
