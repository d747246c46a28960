"""Tables, whose columns go by their names, and whose rows go by position."""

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


def refuse_other_order(*tables: Any) -> None:
    """pandas would pair their rows by label."""
    indexes = [x.index for x in tables if hasattr(type(x), "iloc")]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise ValueError(
                "the tables have the same index in different orders. To pair their rows by label, "
                "pass y.loc[X.index]; to pair them by position, y.reset_index(drop=True) and the "
                "same of X."
            )


def is_table(x: Any) -> bool:
    """Or one of its rows, or a list of rows."""
    kind = type(x[0] if type(x) is list and x else x)
    return hasattr(kind, "columns") or hasattr(kind, "loc") or _is_from_itertuples(kind)


def _is_from_itertuples(kind: type) -> bool:
    return kind.__name__ == "Pandas" and hasattr(kind, "_fields")


def labels_of(table: Any) -> list[Any]:
    row = table[0] if type(table) is list else table
    if hasattr(type(row), "columns"):
        return names_of(row)
    return list(row._fields if isinstance(row, tuple) else row.index)  # type: ignore[attr-defined]


def as_fitted(model: Any, table: Any) -> Any:
    """`table`, with the columns that `model` was fitted on. Other numbers are only positions."""
    if not (is_table(table) and (known := list(getattr(model, "feature_names_in_", ())))):
        return table
    if type(table) is list:
        return [as_fitted(model, row) for row in table]
    given = labels_of(table)
    if not hasattr(type(table), "columns"):  # one row
        places = {str(label): i for i, label in enumerate(given)}
        if not are_same(known, given) or len(places) < len(given):
            is_moved = any(type(x) is str and places.get(x, i) != i for i, x in enumerate(known))
            if is_moved and len(given) == len(known):
                raise ValueError(
                    f"this row has the labels {given}, but the training data has the columns "
                    f"{known}. Give both the same."
                )
            return table
        order = [places[str(name)] for name in known]
        if isinstance(table, tuple):
            return table if order == sorted(order) else tuple(table[i] for i in order)
        return table.iloc[order]
    is_known = any(isinstance(name, str) for name in known) or are_same(known, given)
    return with_columns(known, table, "X") if is_known else table


def fitted_among(models: Sequence[Any], table: Any) -> Any:
    """`table`, in the order in which any of `models` knows these very columns."""
    known = {
        (*map(str, x.feature_names_in_),): x for x in models if hasattr(x, "feature_names_in_")
    }
    known = {order: x for order, x in known.items() if are_same(order, labels_of(table))}
    if len(known) > 1:
        raise ValueError(
            f"parts of the model were fitted on the same columns in several orders, {[*known]}. "
            "Fit all of them on one order, or pass X.to_numpy()."
        )
    return as_fitted(next(iter(known.values()), None), table)
