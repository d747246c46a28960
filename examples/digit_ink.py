"""Images of digits in MNIST's form: from pen strokes, and as random variations for training."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
SIDE, BOX = 28, 20  # MNIST fits each digit in a box of 20 pixels, inside an image of 28
THINNEST, THICKEST = 2.0, 3.0  # the usual widths of its lines, in pixels
MIDDLE = SIDE // 2
ROWS, COLUMNS = np.indices((SIDE, SIDE), np.float32).reshape(2, -1)
PIXELS = COLUMNS + 1j * ROWS  # a point is the complex number x + iy, with y pointing down


def as_mnist(strokes: list[NDArray[np.float64]], pen: float) -> Floats | None:
    """Crop, scale and centre a drawing. Each stroke has shape (points, 2). None if it is blank."""
    strokes = [stroke for stroke in strokes if len(stroke)]
    longest = max(map(_extent, strokes), default=0)
    if longest <= pen / 2:  # only dots
        return None
    strokes = [s for s in strokes if _extent(s) > longest / 25]  # a stray tap would spoil the crop
    points = np.concatenate(strokes)
    extent, middle = _extent(points), (points.min(0) + points.max(0)) / 2
    width = float(np.clip(pen * BOX / (extent + pen), THINNEST, THICKEST))
    lines = [((s - middle) * (BOX - width) / extent + MIDDLE) @ [1, 1j] for s in strokes]
    image = ink(lines, width)
    shift = MIDDLE * (1 + 1j) - image @ PIXELS / image.sum()  # brings its centre of mass there
    return ink([line + shift for line in lines], width)


def _extent(points: NDArray[np.float64]) -> float:
    return float(np.ptp(points, axis=0).max())


def ink(lines: list[NDArray[np.complex128]], width: float) -> Floats:
    """A flat image in which a pixel is darker the nearer it is to one of the `lines`."""
    starts = np.concatenate([line[:-1] for line in lines]).astype(np.complex64)[:, None]
    moves = np.concatenate([np.diff(line) for line in lines]).astype(np.complex64)[:, None]
    offsets = PIXELS - starts
    along = (offsets * moves.conj()).real / np.maximum(abs(moves) ** 2, 1e-12)
    distance = abs(offsets - along.clip(0, 1) * moves).min(0)
    return (width / 2 + 0.5 - distance).clip(0, 1)


def with_flourishes(
    X: Floats, y: NDArray[np.int64], rng: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    """Add 7s with a bar, 1s with a flag and a foot, and 9s with a curled tail.

    Much of the world writes them so, but few of MNIST's writers did.
    """
    chosen = np.flatnonzero(np.isin(y, (1, 7)) & (rng.random(len(y)) < 0.5) & X.any(1))
    copies = X[chosen]
    for image, digit in zip(copies, y[chosen], strict=True):
        dark = PIXELS[image >= image.max() / 2]
        top, bottom = dark.imag.min() + 1, dark.imag.max() - 1
        head, waist, foot = (
            dark[np.argsort(abs(dark.imag - row))[:4]].mean()
            for row in (top, top + 0.55 * (bottom - top), bottom)
        )
        across = np.array([-1, 1]) * rng.uniform(3, 6) * np.exp(1j * rng.normal(0, 0.1))
        if digit == 7:
            lines = [waist + across]
        else:
            flag = (foot - head) * rng.uniform(0.25, 0.55) * np.exp(1j * rng.uniform(0.5, 0.95))
            lines = [np.array([head, head + flag])] + [foot + across] * (rng.random() < 0.5)
        np.maximum(image, ink(lines, rng.uniform(THINNEST, THICKEST)), out=image)
        shift = MIDDLE * (1 + 1j) - image @ PIXELS / image.sum()
        image[:] = np.roll(image, round(shift.imag) * SIDE + round(shift.real))
    sixes = X[(y == 6) & (rng.random(len(y)) < 0.5)]
    nines = np.roll(sixes[:, ::-1], SIDE + 1, axis=1)  # upside down, about the same centre
    labels = np.concatenate([y, y[chosen], np.full(len(nines), 9)])
    return np.concatenate([X, copies, nines]), labels


# A distortion moves each pixel by a random mixture of these fields: x, y, 1 and sixteen bumps.
_BUMPS = [x + 1j * y for x in (5, 11, 17, 23) for y in (5, 11, 17, 23)]
_FIELDS = np.array(
    [COLUMNS - MIDDLE, ROWS - MIDDLE, np.ones(SIDE**2)]
    + [np.exp(-(abs(PIXELS - centre) ** 2) / 32) for centre in _BUMPS],
    np.float32,
)
_ACROSS = np.array([0.14, 0.2, 0.6] + [1.0] * len(_BUMPS), np.float32)  # width, slant, shift
_DOWN = np.array([0.12, 0.05, 0.6] + [1.0] * len(_BUMPS), np.float32)  # tilt, height, shift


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
