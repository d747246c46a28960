"""As much of safetensors as checkpoints need, since PyPI has no WebAssembly wheel of it.

A file is the length of a JSON header, that header, and then the arrays' bytes, end to end.
"""

import json
import math
from typing import Any

_BYTES = {"BOOL": 1, "BF16": 2} | {f"{kind}{8 * n}": n for kind in "FIU" for n in (1, 2, 4, 8)}


class SafetensorError(Exception):
    pass


def deserialize(contents: bytes) -> list[tuple[str, dict[str, Any]]]:
    start = 8 + int.from_bytes(contents[:8], "little")
    tensors, end = [], start
    try:
        header = json.loads(contents[8:start])
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            kind, shape = entry["dtype"], entry["shape"]
            begin, end = end, end + math.prod(shape) * _BYTES[kind]
            if entry["data_offsets"] != [begin - start, end - start]:
                raise SafetensorError(f"the offsets of {name} do not fit its shape")
            tensors.append((name, {"dtype": kind, "shape": shape, "data": contents[begin:end]}))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SafetensorError(f"invalid header: {error!r}") from None
    if end != len(contents):
        raise SafetensorError("its length is not what its header says")
    return tensors
