"""Formulas on an output that lacks their signs, such as a redirected one on Windows."""

import codecs
import io
import sys
import unicodedata

_SIGNS = "∂ − Σ √ ≠ ≤ ≥ ⊗ ⊙ ⌊ ⌋ · × ± ² ³ ᵀ ′ … → λ \N{COMBINING CIRCUMFLEX ACCENT}"
_IN_ASCII = "d - sum sqrt != <= >= (x) * floor( ) * x +- ^2 ^3 ^T ' ... -> lambda _hat"
_SPELLINGS = dict(zip(_SIGNS.split(), _IN_ASCII.split(), strict=True))


def _spelt(sign: str) -> str:
    if sign in _SPELLINGS:
        return _SPELLINGS[sign]
    match unicodedata.name(sign, "").split():
        case ["GREEK", case, "LETTER", name]:
            return name.lower() if case == "SMALL" else name.title()
        case ["SUBSCRIPT", _] if sign.isdigit():
            return str(unicodedata.digit(sign))
    return sign.encode("ascii", "backslashreplace").decode()


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelt, error.object[error.start : error.end])), error.end


def spell_out_missing_signs() -> None:
    """Where `print` would raise, it writes dL/dw for ∂L/∂w. What it can encode stays as it is."""
    out = sys.stdout
    if (
        isinstance(out, io.TextIOWrapper)
        and not out.closed
        and out.errors in ("strict", "surrogateescape")
        and not codecs.lookup(out.encoding).name.startswith("utf")
    ):
        codecs.register_error(__name__, _spell)
        out.reconfigure(errors=__name__)
