"""Rules for choosing arms, and their values."""
