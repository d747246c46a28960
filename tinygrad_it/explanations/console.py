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


def _spell(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    sign = error.object[error.start]
    is_a_byte = "\udc80" <= sign <= "\udcff"  # as of a file's name: it goes out as it came in
    return sign.encode("ascii", "surrogateescape") if is_a_byte else _spelt(sign), error.start + 1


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
