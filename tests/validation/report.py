"""The command line and tables that the validation commands share."""

import argparse
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).parents[2] / "docs"
FOLDER = DOCS / "validation"


def arguments(description, reps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--reps", type=int, default=reps, help="data sets per design")
    parser.add_argument("--jobs", type=int, default=-1, help="workers, as in joblib")
    parser.add_argument("--only", default="", help="run the designs whose label holds this text")
    parser.add_argument("--save", action="store_true", help="write the rows to docs/validation")
    return parser


def print_row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(names):
    print()
    print_row(names)
    print_row(["---"] * len(names))


def print_frame(frame):
    print_header(list(frame))
    for row in frame.itertuples(index=False):
        print_row(row)


def report(path, header, rows, save, keys=0):
    """Print `rows` as they come. With `save`, also write them to the CSV file at `path`.

    If the first `keys` columns name a row, the file keeps the rows that were not run again.
    """
    print_header(header)
    old = pd.read_csv(path, dtype=str).to_numpy() if keys and path.exists() else []
    saved = {tuple(row[:keys]): row for row in old}
    for row in rows:
        print_row(row)
        saved[tuple(map(str, row[: keys or None]))] = row
        if save:
            pd.DataFrame(map(list, saved.values()), columns=header).to_csv(path, index=False)


def lowest_coverage(table):
    """The lowest coverage in per cent, over a study's rows that have an interval."""
    return f"{100 * table.coverage.min():.1f}"
