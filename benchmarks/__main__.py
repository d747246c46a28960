"""`python -m benchmarks [SUITE ...]` times tinygrad_it beside its peers and prints the ratios."""

import argparse
import pkgutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SUITES = [module.name for module in pkgutil.iter_modules([str(HERE / "suites")])]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
chosen = parser.parse_args().suites or SUITES
if unknown := set(chosen) - set(SUITES):
    parser.error(f"unknown suite {', '.join(unknown)}: choose from {', '.join(SUITES)}")
for suite in chosen:  # a process each, so that one peer's threads and heap do not slow the next
    command = [sys.executable, "-m", f"benchmarks.suites.{suite}"]
    subprocess.run(command, cwd=HERE.parent, check=True)
