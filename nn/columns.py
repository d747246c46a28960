"""Tables, whose columns go by their names, and whose rows go by position."""

from collections.abc import Callable, Sequence
from typing import Any


def _first(x: Any) -> Any:
    """Of a list, its first table, which may come after arrays."""
    if type(x) not in (list, tuple) or not x:
        return x
    kinds = set(filter(_has_labels, set(map(type, x))))
    return next(y for y in x if type(y) in kinds) if kinds else _first(x[0])


def _each(order: Callable[[Any], Any], x: Any) -> Any:
    """`x` with each table or row in `order`. It is the same object if all of them were."""
    if not is_table(x):
        return x
    if type(x) not in (list, tuple):
        return order(x)
    new = type(x)(_each(order, item) for item in x)
    return x if all(a is b for a, b in zip(new, x, strict=True)) else new


def is_table(x: Any) -> bool:
    """Or one of its rows, or a list that has either."""
    return _has_labels(type(_first(x)))


def _has_labels(kind: type) -> bool:
    is_from_itertuples = kind.__name__ == "Pandas" and hasattr(kind, "_fields")
    return hasattr(kind, "columns") or hasattr(kind, "loc") or is_from_itertuples


def labels_of(table: Any) -> list[Any]:
    """Those of the columns of a table or a row, or of the first: all numbers, or else all text."""
    kind = type(table := _first(table))
    axis = getattr(table, next(x for x in ("columns", "_fields", "index") if hasattr(kind, x)))
    labels = [x.item() if hasattr(x, "item") else x for x in axis]
    return labels if all(type(x) in (int, float) for x in labels) else list(map(str, labels))


def names_of(data: Any) -> list[Any]:
    """The labels that all of its tables or rows have. An array has none, and nor has one column."""
    if type(data) not in (list, tuple):
        return labels_of(data) if hasattr(type(data), "columns") else []
    tables = [*map(labels_of, filter(is_table, data))] if is_table(data) else [[]]
    return tables[0] if all(are_same(tables[0], names) for names in tables) else []


def are_same(names: Sequence[Any], others: Sequence[Any]) -> bool:
    """In any order. A CSV file turns numbers into text."""
    return sorted(map(str, names)) == sorted(map(str, others))


def with_columns(names: Sequence[Any], data: Any, what: str) -> Any:
    """`data`, with its columns in the order of `names`."""
    return _each(lambda x: _ordered(names, x, what), data) if names and names_of(data) else data


def _ordered(names: Sequence[Any], table: Any, what: str) -> Any:
    wanted, given = list(map(str, names)), list(map(str, labels_of(table)))
    if wanted == given:
        return table
    if not are_same(wanted, given) or len(set(given)) < len(given):
        raise ValueError(
            f"{what} has the columns {given}, but the training data has {wanted}. Give both the "
            "same columns, each with a name of its own."
        )
    order = list(map(given.index, wanted))
    if hasattr(type(table), "columns"):
        return table[[table.columns[i] for i in order]]
    return tuple(table[i] for i in order) if isinstance(table, tuple) else table.iloc[order]


def refuse_other_order(*tables: Any, axis: str = "index") -> None:
    """pandas would pair their rows, or their columns, by label."""
    indexes = [getattr(x, axis) for x in tables if hasattr(x, "iloc") and hasattr(type(x), axis)]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            by_label = "y.loc[X.index]" if axis == "index" else "y[X.columns]"
            raise ValueError(
                f"the tables have the same {axis} in different orders. To pair X and y by label, "
                f"pass {by_label}; to pair them by position, y.to_numpy()."
            )


def as_fitted(model: Any, data: Any) -> Any:
    """`data`, with the columns that `model` was fitted on. Other numbers are only positions."""

    def order(table: Any) -> Any:
        given, names = labels_of(table), [x for x in known if isinstance(x, str)]
        if not hasattr(type(table), "columns"):  # a Series is a row if a name has changed places
            moved = (x for x, other in zip(known, given, strict=False) if x != other and x in given)
            names = [x for x in moved if x in names and len(given) == len(known)]
        return _ordered(known, table, "X") if names or are_same(known, given) else table

    known = list(getattr(model, "feature_names_in_", ()))
    return _each(order, data) if known else data


def fitted_among(orders: list[list[str]], data: Any) -> Any:
    """Each table, in whichever of `orders` has its very columns."""

    def order(table: Any) -> Any:
        known = sorted(names for names in orders if are_same(names, labels_of(table)))
        if len(known) > 1:
            raise ValueError(
                f"parts of the model were fitted on the same columns in several orders, {known}. "
                "Fit all of them on one order, or pass X.to_numpy()."
            )
        return _ordered(known[0], table, "X") if known else table

    return _each(order, data)
