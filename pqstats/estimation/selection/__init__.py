"""Choosing a stage's terms by a group lasso. Arrays only."""
