"""The user's frame: its schema, formulas and conditions. pandas and patsy live here."""
