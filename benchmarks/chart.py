"""`python -m benchmarks.chart TABLES PICTURE` draws the ratios that the suites have printed."""

import re
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

BEHIND, AHEAD = "tab:blue", "tab:orange"


def ratios_in(tables: str) -> dict[str, list[float]]:
    found = {}
    for section in tables.split("### ")[1:]:
        peer = re.search(r"^\| Work \| tinygrad_it \| ([A-Za-z -]+)", section, re.MULTILINE)
        ratios = re.findall(r"s \| ([\d.]+)× \|[^|]*\|$", section, re.MULTILINE)
        if peer and ratios:
            found[f"{section.splitlines()[0]}\nbeside {peer[1].strip()}"] = list(map(float, ratios))
    return found


def main(tables: str, picture: str) -> None:
    rows = ratios_in(Path(tables).read_text(encoding="utf-8"))
    figure, ax = plt.subplots(figsize=(8.5, 0.9 + 0.5 * len(rows)), layout="constrained")
    for y, ratios in enumerate(rows.values()):
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        ax.scatter(ratios, [y] * len(ratios), c=colours, alpha=0.7, linewidths=0)
        mean = statistics.geometric_mean(ratios)
        ax.plot([mean] * 2, [y - 0.15, y + 0.15], "k")
        ax.text(mean, y - 0.2, f"{mean:.1f}×", ha="center", va="bottom", fontsize=9)
    ax.axvline(1, color="grey", linewidth=0.8, zorder=0)
    ax.set(xscale="log", ylim=(len(rows) - 0.5, -0.7))
    ax.set_xlabel("times as fast: a dot for each program, and their geometric mean")
    ax.set_yticks(range(len(rows)), [label.replace("`", "") for label in rows], fontsize=9)
    ax.xaxis.set_major_locator(plt.LogLocator(2))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
