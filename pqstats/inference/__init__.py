"""Covariances, intervals, tests and the bootstrap. Arrays only, shaped as in `estimation`."""
