"""Tables, whose columns go by their names."""

from collections.abc import Sequence
from typing import Any


def names_of(table: Any) -> list[Any]:
    """The labels of its columns: all numbers, or else all text. An array has none."""
    labels = [x.item() if hasattr(x, "item") else x for x in getattr(table, "columns", ())]
    return labels if all(type(x) in (int, float) for x in labels) else list(map(str, labels))


def are_same(names: Sequence[Any], others: Sequence[Any]) -> bool:
    """In any order. A CSV file turns numbers into text."""
    return sorted(map(str, names)) == sorted(map(str, others))


def with_columns(names: Sequence[Any], table: Any, what: str) -> Any:
    """`table`, with its columns in the order of `names`."""
    wanted, given = list(map(str, names)), list(map(str, names_of(table)))
    if wanted == given or not (wanted and given):
        return table
    if not are_same(wanted, given) or len(set(given)) < len(given):
        raise ValueError(
            f"{what} has the columns {given}, but the training data has {wanted}. Give both the "
            "same columns, each with a name of its own."
        )
    return table[[table.columns[given.index(column)] for column in wanted]]


def as_fitted(model: Any, table: Any) -> Any:
    """`table`, with the columns that `model` was fitted on. Other numbers are only positions."""
    if not (hasattr(type(table), "columns") or hasattr(type(table), "loc")):
        return table
    known = list(getattr(model, "feature_names_in_", ()))
    if not hasattr(type(table), "columns"):  # one row of a table
        return table.loc[known] if known and set(known) == set(table.index) else table
    is_known = any(isinstance(name, str) for name in known) or are_same(known, names_of(table))
    return with_columns(known, table, "X") if is_known else table
