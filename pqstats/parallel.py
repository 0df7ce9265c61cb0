"""Long runs: seeded tasks through joblib, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")
# Seconds before a bar appears, so that quick runs print nothing.
QUIET_FOR = 1.0


def run_in_chunks(
    task: Callable[[range, np.random.Generator], Result],
    total: int,
    chunk: int,
    *,
    seed: int,
    n_jobs: int | None,
    label: str,
    progress: bool,
) -> list[Result]:
    """Call `task` on consecutive ranges. Their seeds do not depend on `n_jobs`."""
    # Imported here to keep ``import pqstats`` quick.
    from joblib import Parallel, delayed
    from tqdm.auto import tqdm

    ranges = [range(start, min(start + chunk, total)) for start in range(0, total, chunk)]
    calls = (delayed(task)(own, np.random.default_rng([seed, own.start])) for own in ranges)
    results = []
    bar = tqdm(total=total, desc=label, delay=QUIET_FOR, leave=False, disable=not progress)
    # Closing the generator stops the workers when Ctrl-C arrives between results.
    with bar, closing(Parallel(n_jobs, return_as="generator")(calls)) as finished:
        for result, own in zip(finished, ranges):
            results.append(result)
            bar.update(len(own))
    return results
