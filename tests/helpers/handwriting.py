"""Digits as pen strokes, to test the pad with. Nothing was trained or tuned on them.

A model wrote them, as SVG paths in a box 100 high: three ways of writing each digit.
"""

import numpy as np

HANDS = [
    [
        "M32 0 C0 0 -8 100 30 100 C68 100 70 0 32 0",
        "M32 0 L30 100",
        "M4 24 C8 -8 62 -8 58 28 C55 52 22 76 2 98 L64 98",
        "M6 12 C34 -14 84 22 26 46 C88 52 52 124 2 88",
        "M12 0 L4 56 L66 54 M50 0 L50 100",
        "M12 2 L8 44 C74 22 78 120 2 92 M12 2 L60 0",
        "M50 0 C4 16 -10 100 32 100 C70 100 68 36 8 64",
        "M0 2 L62 0 L22 100",
        "M54 14 C40 -14 -22 14 30 48 C96 104 -32 128 22 56 C34 42 54 30 54 14",
        "M56 12 C30 -18 -20 30 14 46 C36 54 54 30 56 12 L50 100",
    ],
    [
        "M26 4 C-6 24 -2 104 28 98 C58 92 66 -14 16 12",
        "M10 32 L40 0 L40 100",
        "M8 18 C50 -30 76 50 26 92 C-6 112 -6 56 30 82 C44 94 54 100 68 96",
        "M6 2 L56 2 L24 42 C82 36 66 122 2 92",
        "M46 0 L0 68 L68 68 M46 0 L46 100",
        "M62 2 L18 4 L12 42 C30 36 58 42 56 70 C54 102 16 106 2 86",
        "M40 0 C18 30 -8 76 16 96 C48 116 78 54 42 54 C24 56 18 78 22 98",
        "M2 4 L60 2 L26 100 M18 54 L64 52",
        "M30 0 C-2 0 0 44 30 44 C60 44 62 0 30 0 M30 44 C-8 46 -8 100 30 100 C68 100 68 46 30 44",
        "M56 20 C52 -10 2 -4 4 28 C6 58 52 54 56 20 C62 70 48 118 6 90",
    ],
    [
        "M48 2 C-8 -4 -18 96 38 100 C90 102 102 14 42 6",
        "M12 20 L32 0 L32 100 M8 100 L56 100",
        "M6 8 C30 -4 56 0 52 20 L8 96 C30 92 52 92 74 96",
        "M12 6 C66 -10 62 36 22 48 C70 40 70 96 8 100",
        "M30 0 L2 64 L66 62 M44 34 L42 100",
        "M58 0 C40 6 24 6 10 8 L10 48 C64 34 70 104 10 98",
        "M54 10 C30 -14 2 20 4 62 C6 112 60 108 58 72 C56 40 12 42 4 68",
        "M2 22 L4 2 L58 4 C48 34 40 66 38 100",
        "M48 6 C6 -10 -2 28 28 48 C70 76 50 102 26 100 C-12 92 20 52 58 12",
        "M58 6 C10 -14 -12 46 24 44 C42 42 52 24 58 6 L28 100",
    ],
]

# Height, left and top as shares of the pad; slant; the pen's width out of 840.
PLACINGS = [
    (0.85, 0.12, 0.07, 0.0, 10),
    (0.16, 0.76, 0.06, 0.25, 14),
    (0.50, 0.10, 0.45, -0.18, 60),
    (0.30, 0.62, 0.64, 0.12, 4),
    (0.65, 0.25, 0.10, 0.35, 40),
]

# Points along each stroke of a path, as the browser measures it.
_SAMPLE = """d => d.split(/(?=M)/).map(part => {
    const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
    path.setAttribute("d", part);
    const length = path.getTotalLength(), n = Math.ceil(length / 12);
    return Array.from({length: n + 1}, (_, i) => path.getPointAtLength(length * i / n))
        .map(point => [point.x, point.y]);
})"""


def strokes_of(page, path, placing, rng):
    """Where a slightly shaky hand takes the pointer, as shares of the pad."""
    height, left, top, slant, _ = placing
    for stroke in page.evaluate(_SAMPLE, path):
        x, y = (stroke + rng.normal(0, 1, np.shape(stroke))).T / 100
        yield np.column_stack([left + height * (x + slant * (0.5 - y)), top + height * y])
