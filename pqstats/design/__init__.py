"""From a data frame and formulas to checked arrays."""
