"""Saving, loading and copying, for models and for results."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any


class SavedModel:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        from pqstats.results.saving import reduce_model

        return reduce_model(self)


class SavedResults:
    def save(self: Any, fname: Any, remove_data: bool = False) -> None:
        """Write the fit to a path or an open binary file.

        Parameters
        ----------
        fname : path or file
            An earlier file at this path is replaced only once the new one is complete.
        remove_data : bool
            Whether to leave the patients' rows out of the file. This object keeps them.
        """
        from pqstats.results.saving import save

        save(self, fname, remove_data)

    @classmethod
    def load(
        cls, fname: str | os.PathLike[str] | Any, functions: Mapping[str, Any] | None = None
    ) -> Any:
        """Read a saved fit; see `pqstats.load`."""
        from pqstats.results.saving import load

        return load(fname, functions)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        from pqstats.results.saving import reduce_results

        return reduce_results(self)
