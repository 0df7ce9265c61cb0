"""One stage's regression arrays, on cells, checked for collinearity."""

from __future__ import annotations

import numpy as np

from pqstats.arrays import Array, blocks
from pqstats.design.cells import combine, representatives
from pqstats.design.coder import StageCoder, effect_names
from pqstats.design.reading import StageData
from pqstats.errors import DataError, listing
from pqstats.estimation.arms import ArmCoding
from pqstats.estimation.basis import dependencies, orthonormalize, triangular_factor
from pqstats.estimation.trial import Choice, Stage


def make_stage(
    data: StageData, eligible: Array, rows: Array | None, weight: Array, count: Array
) -> tuple[Stage, StageCoder]:
    """Build a stage from `data`'s `rows`, one for each eligible cell (None: all of them)."""
    size, n_main = data.rows.size, len(data.main.names)
    tailoring = data.tailoring.matrix(size, rows)
    arm = data.arms.values if rows is None else data.arms.values.take(rows)
    is_open = np.ones((len(data.labels), len(arm)), dtype=bool)
    if data.is_open is not None:
        is_open = data.is_open if rows is None else data.is_open.take(rows, axis=1)
    coding = ArmCoding(len(data.labels), len(tailoring))
    x = np.empty((n_main + len(coding.kept), len(arm)))
    data.main.fill(x[:n_main], rows)
    total = (weight * count)[eligible]
    moments = np.zeros((len(tailoring), len(tailoring) + n_main))
    for part in blocks(len(arm), len(x)):
        own = tailoring[:, part]
        x[n_main:, part] = coding.columns(own, coding.indicators(arm[part]))
        moments += (own * total[part]) @ np.concatenate([own, x[:n_main, part]]).T

    factor, independent = triangular_factor(x, total)
    if not independent and (aliased := dependencies(factor)):
        _check_aliased_by_closed_arms(aliased, factor, data, coding, tailoring, is_open)
        kept = np.delete(np.arange(len(x)), list(aliased))
        x, factor = x[kept], np.linalg.qr(factor[:, kept], "r")
        coding = ArmCoding(coding.n_arms, len(tailoring), kept[n_main:] - n_main)
    basis = orthonormalize(x, factor)

    profile = np.arange(len(arm))
    if (parts := data.codes(tailoring_only=True)) is not None:
        codes = combine(((c if rows is None else c.take(rows), k) for c, k in parts), len(arm))
        profile, first = codes[0], representatives(codes)
        tailoring, is_open = tailoring.take(first, axis=1), is_open.take(first, axis=1)
    inverse = np.linalg.inv(moments[:, : len(tailoring)])
    typical_main = inverse @ moments[:, len(tailoring) :]
    profile, arm, x = (spread(values, eligible) for values in (profile, arm, x))
    choice = Choice(coding, tailoring, is_open, profile, arm, typical_main, inverse)
    spec = data.spec
    weighted = bool((total != count[eligible]).any())
    stage = Stage(x, basis, n_main, () in spec.main, weight, eligible, weighted, choice)
    coder = StageCoder(
        spec.treatment,
        data.labels,
        spec.main,
        spec.tailoring,
        data.factors,
        data.open_arms,
        data.main.names,
        data.tailoring.names,
        coding.kept.tolist(),
    )
    return stage, coder


def spread(values: Array, mask: Array) -> Array:
    """Put `values` where `mask` is true, and zeros elsewhere."""
    if values.shape[-1] == len(mask):
        return values
    full = np.zeros((*values.shape[:-1], len(mask)), dtype=values.dtype)
    full[..., mask] = values
    return full


def _check_aliased_by_closed_arms(
    aliased: dict[int, Array],
    factor: Array,
    data: StageData,
    coding: ArmCoding,
    tailoring: Array,
    is_open: Array,
) -> None:
    """A term may go only if all that it adds is a comparison with an arm that was closed."""
    names = data.main.names + effect_names(data.spec.treatment, data.labels, data.tailoring.names)
    n_main, lengths = len(data.main.names), np.linalg.norm(factor, axis=0)
    pairs = coding.open_pairs(is_open)
    for index, combination in aliased.items():
        psi = combination[None, n_main:]
        change = np.abs(coding.half_effects(tailoring, psi)[0])
        scale = np.abs(psi).max() * np.abs(tailoring).max()
        if change.max() > 1e-8 * scale and (change * pairs).max() < 1e-6 * change.max():
            continue
        shares = np.abs(combination) * lengths
        others = [names[j] for j in np.flatnonzero(shares > 1e-6 * shares.max()) if j != index]
        if not others:
            problem = f"the term {names[index]!r} is zero in every row used"
        elif others == ["Intercept"]:
            problem = f"the term {names[index]!r} is constant, so collinear with 'Intercept'"
        else:
            problem = f"the term {names[index]!r} is collinear with {listing(others)}"
        remedy = (
            "Remove one of these terms."
            if index < n_main
            else "Some tailoring group lacks an arm, or two tailoring terms say the same. Remove or "
            "merge the term in treat, or say with eligible or available who had which choice."
        )
        raise DataError(f"{problem}. {remedy}")
