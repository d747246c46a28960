"""Images of digits in MNIST's frame: from pen strokes, and as random variations for training."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Examples = tuple[Floats, NDArray[np.int64]]  # flat images, and their digits
Strokes = list[list[list[float]]]  # each is a list of points [x, y], with y pointing down
Line = NDArray[np.complex128]  # a stroke whose points are the complex numbers x + iy

SIDE, BOX = 28, 20  # MNIST fits each digit in a box of 20 pixels, inside an image of 28
WIDTH = 1.5  # of a line, in pixels: thinner than MNIST's, so that small loops stay open
MIDDLE = SIDE // 2
ROWS, COLUMNS = np.indices((SIDE, SIDE), np.float32).reshape(2, -1)
PIXELS = COLUMNS + 1j * ROWS
_PLANE = np.array([COLUMNS, ROWS, np.ones_like(ROWS)])


def as_image(strokes: Strokes, pen: float = 0) -> Floats | None:
    """Crop, scale and centre a drawing. None if it is blank, or only dots of this pen."""
    lines = [np.array(stroke, float) @ [1, 1j] for stroke in strokes if stroke]
    if max(map(_extent, lines), default=0) <= pen / 2:
        return None
    lines = _without_stray_marks(lines)
    starts = np.concatenate([line[:-1] for line in lines])
    moves = np.concatenate([line[1:] for line in lines]) - starts
    middles = starts + moves / 2
    centre_of_mass = middles @ abs(moves) / abs(moves).sum()
    scale = (BOX - WIDTH) / _extent(np.concatenate(lines))
    return _ink((middles - centre_of_mass) * scale + MIDDLE * (1 + 1j), moves * scale)


def _extent(line: Line) -> float:
    return float(max(np.ptp(line.real), np.ptp(line.imag)))


def _without_stray_marks(lines: list[Line]) -> list[Line]:
    """The digit grows from the largest line. The farther off another is, the longer it must be."""
    *others, digit = sorted(lines, key=_extent)
    kept = [digit]
    while others:
        belongs = [_extent(line) > _extent(digit) / 25 + _gap(line, digit) / 2 for line in others]
        if not any(belongs):
            break
        kept += [line for line, near in zip(others, belongs, strict=True) if near]
        others = [line for line, near in zip(others, belongs, strict=True) if not near]
        digit = np.concatenate(kept)
    return kept


def _gap(a: Line, b: Line) -> float:
    """Between the boxes around them."""
    sides = (a.real, b.real), (b.real, a.real), (a.imag, b.imag), (b.imag, a.imag)
    return max(0, *(far.min() - near.max() for near, far in sides))


def _ink(middles: Line, moves: Line) -> Floats:
    """A flat image in which a pixel is darker the nearer it is to one of these segments."""
    turns = np.exp(-1j * np.angle(moves))  # each lays its segment flat
    frames = np.array([turns, 1j * turns, -middles * turns], np.complex64).T
    along, across = frames.real @ _PLANE, frames.imag @ _PLANE
    beyond_the_end = np.maximum(abs(along) - abs(moves).astype(np.float32)[:, None] / 2, 0)
    distance = np.sqrt((beyond_the_end**2 + across**2).min(0))
    return (WIDTH / 2 + 0.5 - distance).clip(0, 1)


# A distortion moves each pixel by a random mixture of these fields: x, y, 1 and sixteen bumps.
_BUMPS = [x + 1j * y for x in (5, 11, 17, 23) for y in (5, 11, 17, 23)]
_FIELDS = np.array(
    [COLUMNS - MIDDLE, ROWS - MIDDLE, np.ones(SIDE**2)]
    + [np.exp(-(abs(PIXELS - centre) ** 2) / 32) for centre in _BUMPS],
    np.float32,
)
_ACROSS = np.array([0.16, 0.15, 0.45] + [1.1] * len(_BUMPS), np.float32)  # width, slant, shift
_DOWN = np.array([0.09, 0.04, 0.45] + [1.1] * len(_BUMPS), np.float32)  # tilt, height, shift


def distorted(X: Floats, rng: np.random.Generator) -> Floats:
    """Each image stretched, slanted, shifted, warped, and made thinner or thicker, at random."""
    noise = rng.standard_normal((2, len(X), len(_FIELDS)), np.float32)
    x = (COLUMNS + (noise[0] * _ACROSS) @ _FIELDS).clip(0, SIDE - 1.001)
    y = (ROWS + (noise[1] * _DOWN) @ _FIELDS).clip(0, SIDE - 1.001)
    left, top = np.floor(x), np.floor(y)
    corner = (top * SIDE + left).astype(np.intp) + np.arange(len(X))[:, None] * SIDE**2
    a, b, c, d = (X.ravel()[step:].take(corner) for step in (0, 1, SIDE, SIDE + 1))
    x -= left
    upper, lower = a + (b - a) * x, c + (d - c) * x
    images = upper + (lower - upper) * (y - top)
    # The edges of a line are grey. Fading them thins it, and darkening them thickens it.
    fade, darken = rng.random((2, len(X), 1), np.float32) ** 2
    return ((images - 0.4 * fade) * (1 + 0.7 * fade + 1.5 * darken)).clip(0, 1)
