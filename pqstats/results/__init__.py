"""Labelled results, tables, plots and saved fits."""
