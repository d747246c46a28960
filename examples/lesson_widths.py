"""The width study as a chart: how often 100 random starts learn XOR, and how the others end."""

import numpy as np
from lesson_figures import panels, save
from xor_widths import final_outputs, successes

WIDTHS = (2, 3, 4)


def main() -> None:
    counts = [successes(width) for width in WIDTHS]
    figure, (bars, *others) = panels(1 + len(WIDTHS), size=(2.7, 3.4))
    bars.bar_label(bars.bar(list(map(str, WIDTHS)), counts))
    bars.set(xlabel="hidden neurons", ylabel="successes in 100 runs", ylim=(0, 108))
    for ax, width, count in zip(others, WIDTHS, counts, strict=True):
        print(f"{width} hidden neurons: {count} of 100 runs learn XOR")
        runs = final_outputs(width)
        runs = runs[np.lexsort(runs.round(1).T)]  # those that end alike are put together
        image = ax.imshow(runs, cmap="cividis", vmin=0, vmax=1, aspect="auto", interpolation="none")
        ax.set_xticks(range(4), ["0 0", "0 1", "1 0", "1 1"])
        ax.set(title=f"{width} hidden neurons", xlabel="input", ylabel="runs, sorted", yticks=[])
    figure.colorbar(image, ax=others, label="final output")
    save(figure, "widths.png")


if __name__ == "__main__":
    main()
