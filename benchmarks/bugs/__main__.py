"""`python -m benchmarks.bugs [--seeds N] [NAME ...]` scores `diagnose` and `nn.watch`.

A bug counts as found if the report's first finding has the right kind and the right remedy. A
healthy program raises a false alarm if `watch`, or `diagnose` at step 1, 10 or 100, finds
anything.
"""

import argparse

from .scoring import SETS, cost_of_watching, outcome
from .shipped import SHIPPED

parser = argparse.ArgumentParser(prog="python -m benchmarks.bugs", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help="sets, programs or 'cost'")
parser.add_argument("--seeds", type=int, default=3)
arguments = parser.parse_args()

for title, programs in SETS.items():
    names = [name for name in programs if {title, name} & {*(arguments.names or [name])}]
    right = alone = 0
    for name in names:
        for seed in range(arguments.seeds):
            result = outcome(*programs[name], seed)
            right, alone = right + result.is_right, alone + result.by_diagnose
            if not result.is_right or len(result.kinds) > 1:
                mark = "more than one" if result.is_right else "WRONG"
                print(f"  {mark}: {name}, seed {seed}: {result.kinds}")
            if name in arguments.names:
                print(result.report)
    if names:
        score = f"{title}: {right} of {len(names) * arguments.seeds} runs of {len(names)} programs"
        print(score, f"found, {alone} by diagnose alone" if programs[names[0]][1] else "are quiet")

names = [name for name in SHIPPED if {"shipped", name} & {*(arguments.names or [name])}]
quiet = 0
for name in names:
    alarms = [finding for report in SHIPPED[name]() for finding in report.findings]
    quiet += not alarms
    for finding in alarms:
        print(f"  WRONG: {name}: {finding}")
if names:
    print(f"shipped: {quiet} of {len(names)} programs are quiet")

if "cost" in (arguments.names or ["cost"]):
    for sizes, batch in [([2, 4, 2], 4), ([20, 32, 32, 10], 32), ([784, 128, 10], 64)]:
        costs = [f"{cost_of_watching(sizes, batch, n):+.0%} on {n:,} steps" for n in (1000, 5000)]
        print(f"cost: watching an MLP of {sizes}:", ", ".join(costs))
