"""Plots. This package alone imports matplotlib, which the ``plot`` extra installs."""
