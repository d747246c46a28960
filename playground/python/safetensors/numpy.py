import json
from typing import Any

from numpy.typing import NDArray

from . import SafetensorError


def save(arrays: dict[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    body = bytearray()
    for name, x in sorted(arrays.items(), key=lambda item: -item[1].itemsize):  # keeps them aligned
        if x.dtype.kind not in "bfiu" or x.itemsize > 8:
            raise SafetensorError(f"{name} holds {x.dtype}, which the format lacks")
        kind = "BOOL" if x.dtype == bool else f"{x.dtype.kind.upper()}{8 * x.itemsize}"
        offsets = [len(body), len(body) + x.nbytes]
        header[name] = {"dtype": kind, "shape": x.shape, "data_offsets": offsets}
        body += x.astype(x.dtype.newbyteorder("<")).tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + body
