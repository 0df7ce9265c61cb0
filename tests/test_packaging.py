"""Installed outside the checkout, the package runs its example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, **options)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode()


def wheel(folder):
    # A copy, so that building leaves nothing in the checkout.
    source = shutil.copytree(ROOT / "pqstats", folder / "source" / "pqstats").parent
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    return next(folder.glob("pqstats-*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_example(source, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path))
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert python("-c", "import pqstats; print(pqstats.__file__)", **outside).startswith(str(site))
    assert (site / "pqstats" / "py.typed").exists()
    printed = python("-m", "pqstats.example", **outside)
    assert all(part in printed for part in ("simulated", "Stage 2: A2", "unpenalized"))


def test_importing_loads_no_optional_or_slow_package():
    loaded = python("-c", "import sys, pqstats; print(*sys.modules)").split()
    assert not {"matplotlib", "joblib", "tqdm", "statsmodels.api"}.intersection(loaded)
