"""Long runs: seeded tasks through joblib, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Generator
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
    seed: int | tuple[int, ...],
    n_jobs: int | None,
    label: str,
    progress: bool,
) -> list[Result]:
    """Call `task` on consecutive ranges. Their seeds do not depend on `n_jobs`."""
    # Imported here to keep ``import pqstats`` quick.
    from joblib import Parallel, delayed, wrap_non_picklable_objects
    from joblib.parallel import get_active_backend
    from tqdm.auto import tqdm

    ranges = [range(start, min(start + chunk, total)) for start in range(0, total, chunk)]
    streams = get_active_backend()[0].supports_return_generator
    # The multiprocessing backend returns all results at once, and cannot pickle a lambda.
    call = delayed(task if streams else wrap_non_picklable_objects(task, keep_wrapper=False))
    key = seed if isinstance(seed, tuple) else (seed,)
    calls = (call(part, np.random.default_rng([*key, part.start])) for part in ranges)

    def finished() -> Generator[Result, None, None]:
        yield from Parallel(n_jobs, return_as="generator" if streams else "list")(calls)

    results = []
    bar = tqdm(total=total, desc=label, delay=QUIET_FOR, leave=False, disable=not progress)
    # Closing the generator stops the workers when Ctrl-C arrives between results.
    with bar, closing(finished()) as running:
        for result, part in zip(running, ranges):
            results.append(result)
            bar.update(len(part))
    return results
