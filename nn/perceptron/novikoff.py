"""Novikoff's theorem: the perceptron makes at most (R/γ)² corrections.

R is the length of the longest example, and γ the widest margin: the largest value of min y (u·x)
over unit vectors u. Each x ends in a constant 1, as it does for the perceptron.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .estimator import labelled_points
from .rule import Floats

_ROUNDING = 8 * np.finfo(float).eps


class NovikoffBound(NamedTuple):
    """Data that cannot be separated has margin 0, an infinite bound and no direction."""

    radius: float
    margin: float
    bound: float
    direction: Floats | None  # the unit vector u, bias last, pointing to the second class

    @property
    def separable(self) -> bool:
        return self.margin > 0

    def __repr__(self) -> str:
        if not self.separable:
            return f"radius {self.radius:.6g}, no margin: not linearly separable, so no bound"
        return f"radius {self.radius:.6g}, margin {self.margin:.6g}, bound {self.bound:.6g}"


def novikoff_bound(X: Any, y: Any) -> NovikoffBound:
    """The radius, the widest margin, and the most corrections that the perceptron can make.

    >>> novikoff_bound([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    radius 1.73205, margin 0.242536, bound 51
    >>> novikoff_bound([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    radius 1.73205, no margin: not linearly separable, so no bound
    """
    points, classes, numbers = labelled_points(X, y)
    if len(classes) != 2:
        raise ValueError(
            f"novikoff_bound needs two classes, but y has {len(classes)}. For one against the "
            "rest, pass y == label."
        )
    points[numbers == 0] *= -1
    radius = math.sqrt(np.einsum("ij,ij->i", points, points).max())
    w = _shortest_separator(points)
    if w is None:
        return NovikoffBound(radius, 0.0, math.inf, None)
    direction = w / np.linalg.norm(w)
    margin = float((points @ direction).min())  # measured, so that the bound is sure to hold
    bound = (radius / margin) ** 2
    if math.isclose(bound, round(bound), rel_tol=1e-12):  # 2 corrections must not exceed 1.999…
        bound = float(round(bound))
    return NovikoffBound(radius, margin, bound, direction)


def _shortest_separator(points: Floats) -> Floats | None:
    """The shortest w with `points @ w >= 1`, if there is one. Its margin, 1/‖w‖, is the widest.

    This is Goldfarb and Idnani's active-set method, which ends after finitely many steps. w is
    always the shortest vector that scores 1 on each point of the support, and grows with each step.
    """
    support = _Support(points.shape[1])
    w, sizes = np.zeros(points.shape[1]), abs(points).max(0)
    while True:
        scores = points @ w
        worst = scores.argmin()
        noise = _ROUNDING * (sizes @ abs(w))
        if scores[worst] >= 1 - max(1e-12, 16 * noise):
            return w if scores[worst] > noise else None
        if not support.take_in(points[worst], 1 - scores[worst]):
            return None
        w = support.separator()


class _Support:
    """Independent points that lie on the margin. w is their sum, with positive `weights`."""

    def __init__(self, size: int) -> None:
        self.points, self.weights = np.empty((0, size)), np.empty(0)
        self.basis = np.empty((0, size))  # orthonormal rows that span the points
        self.inverse = np.empty((0, 0))  # from coordinates in that basis to a mix of the points

    def separator(self) -> Floats:
        w = self.inverse.sum(0) @ self.basis
        return w + (1 - self.points @ w) @ self.inverse @ self.basis  # undoes built-up rounding

    def take_in(self, point: Floats, shortfall: float) -> bool:
        """Give `point` weight until its score has risen by `shortfall`. False if it cannot."""
        weight = 0.0
        while True:
            coordinates = self.basis @ point
            outside = point - coordinates @ self.basis
            outside -= self.basis @ outside @ self.basis  # once is not enough in floating point
            mix, length = self.inverse @ coordinates, float(np.linalg.norm(outside))
            is_new = length > _ROUNDING * np.linalg.norm(point)
            # Weight moves to the point from `mix`, until it is satisfied or another has none left.
            needed = shortfall / length**2 if is_new else math.inf
            room = np.divide(self.weights, mix, np.full(len(mix), math.inf), where=mix > 0)
            step = min(needed, room.min(initial=math.inf))
            if step == math.inf:  # a positive mix of the points is 0, so no w can satisfy them all
                return False
            self.weights = np.maximum(self.weights - step * mix, 0)
            weight += step
            if step == needed:
                break
            shortfall -= step * length**2 * is_new
            self._drop(int(room.argmin()))
        self.points, self.weights = np.vstack([self.points, point]), np.append(self.weights, weight)
        self.basis = np.vstack([self.basis, outside / length])
        self.inverse = np.pad(self.inverse, (0, 1))
        self.inverse[:, -1] = np.append(-mix, 1) / length
        return True

    def _drop(self, i: int) -> None:
        # Reflect the basis so that its last vector is the one that only point i needs.
        mirror = self.inverse[i] / np.linalg.norm(self.inverse[i])
        mirror[-1] += math.copysign(1, mirror[-1])
        mirror *= math.sqrt(2) / np.linalg.norm(mirror)
        self.basis = (self.basis - np.outer(mirror, mirror @ self.basis))[:-1]
        reflected = self.inverse - np.outer(self.inverse @ mirror, mirror)
        self.inverse = np.delete(reflected, i, 0)[:, :-1]
        self.points, self.weights = np.delete(self.points, i, 0), np.delete(self.weights, i)
