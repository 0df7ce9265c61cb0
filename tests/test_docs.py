"""Every code block in the README and the manual runs, and prints what the page shows."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The long commands, cut down to a few seconds.
SHORTENED = {
    "python -m tests.validation.table1": "--only 3 --reps 2 --jobs 1",
    "python -m tests.validation.coverage": "--only tied --reps 4 --rival-reps 4 --jobs 1",
    "python -m tests.validation.real_studies": "--reps 2 --jobs 1",
    "python -m tests.validation.links": "--only graded --reps 2 --jobs 1",
    "python -m tests.validation.survival": "--only light --reps 2 --jobs 1",
    "python -m tests.validation.planning": "--only everyone --reps 200 --jobs 1",
    "python -m tests.validation.support": "--reps 5 --jobs 1",
    "python -m tests.validation.aims": "--only everyone --reps 2 --jobs 1",
    "python -m tests.validation.selection": "--only trials --reps 1 --jobs 1",
    "python -m tests.benchmarks": "small",
}
# test_packaging.py runs the first of these, and .ci/run the second.
RUN_ELSEWHERE = [
    'pip install ".[plot]" && python -m pqstats.example',
    'pip install -e ".[test]" && pytest -n 2',
]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_run_and_print_what_is_shown(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {"__name__": "__main__"}, ""
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "text":
            assert printed.split() == text.split()
        else:
            assert language == "sh"
            assert text.strip() in [*SHORTENED, *RUN_ELSEWHERE]
    plt.close("all")


@pytest.mark.parametrize("command", SHORTENED)
def test_documented_commands_print_their_tables(command):
    arguments = [sys.executable, *shlex.split(f"{command} {SHORTENED[command]}")[1:]]
    lines = (
        subprocess.run(arguments, cwd=ROOT, check=True, capture_output=True)
        .stdout.decode()
        .splitlines()
    )
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert len(lines) > 3
    assert command in manual
    # The table's header is that of one in the manual, or of one of its CSV files.
    header = next(line for line in lines if line.startswith("|"))
    saved = [list(pd.read_csv(path, nrows=0)) for path in (ROOT / "docs").glob("*/*.csv")]
    assert header in manual or header[2:-2].split(" | ") in saved
