"""Models of treatment and of staying in the study, which give weights."""
