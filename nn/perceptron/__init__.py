"""Rosenblatt's perceptron: its rule, a classifier around it, and Novikoff's bound."""

from .estimator import ConvergenceWarning, Perceptron
from .novikoff import NovikoffBound, novikoff_bound

__all__ = ["ConvergenceWarning", "NovikoffBound", "Perceptron", "novikoff_bound"]
