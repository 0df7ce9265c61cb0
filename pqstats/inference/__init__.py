"""Covariances, intervals, the bootstrap and regime values. Arrays only."""
