"""The backward recursion, its penalties and solvers. Arrays only."""
