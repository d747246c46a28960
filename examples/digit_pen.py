"""Digits as pen strokes: 7,494 that 30 people drew on a tablet, and some made-up 1s.

digit_strokes.json.gz is the training file of "Pen-Based Recognition of Handwritten Digits", by
E. Alpaydin and F. Alimoglu (UCI Machine Learning Repository, doi:10.24432/C5MG6K), under CC BY 4.0
(https://creativecommons.org/licenses/by/4.0/). It was changed: each drawing is scaled to whole
numbers from 0 to 99, y points down, and points are left out where that moves a line by 1% at most.
"""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from digit_ink import Examples, Strokes, as_image

FILE = Path(__file__).with_name("digit_strokes.json.gz")
FOLDS = 5


class Drawing(NamedTuple):
    digit: int
    strokes: Strokes
    writer: int = 0


def load_drawings(fold: int | None = None) -> tuple[list[Drawing], list[Drawing]]:
    """Those to train on, and those of the six writers in `fold`."""
    drawings = [Drawing(**row) for row in json.loads(gzip.decompress(FILE.read_bytes()))]
    return (
        [drawing for drawing in drawings if drawing.writer % FOLDS != fold],
        [drawing for drawing in drawings if drawing.writer % FOLDS == fold],
    )


def ones_with_long_upstrokes(count: int = 150) -> list[Drawing]:
    """Much of Europe starts a 1 near the baseline, but few of these writers did, or of MNIST's."""
    ranges = np.random.default_rng(0).uniform([25, 50, -15, 0], [65, 100, 15, 8], (count, 4))
    return [
        Drawing(
            1, [[[foot - reach, start], [(foot - reach) / 2 + sag, start / 2], [0, 0], [foot, 100]]]
        )
        for reach, start, foot, sag in ranges
    ]


def as_examples(drawings: list[Drawing]) -> Examples:
    images = [as_image(drawing.strokes) for drawing in drawings]
    return np.array(images), np.array([drawing.digit for drawing in drawings])
