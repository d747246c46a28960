"""How a name is set in LaTeX: gamma as γ, xhat as x̂, h[t] with a subscript, all else as typed."""

import re
import unicodedata

_IN_MATH = {c: rf"\{c}" for c in "#$%&_{}"} | {"\\": r"\backslash ", "^": r"\hat{\ }"}
_IN_MATH |= {"~": r"\sim ", "<": "{<}", ">": "{>}", "|": "{|}", "−": "-", "…": r"\ldots "}
_IN_MATH |= {"′": "{}'", "∂": r"\partial ", "ᵀ": r"{}^\top ", "·": r"\cdot "}
_LETTERS = {c: unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθικμνξπρστυφχψω"}
_LETTERS["λ"] = "lambda"  # which Unicode spells without the b
_LETTERS |= {c.upper(): word.title() for c, word in _LETTERS.items() if c in "γδθλξπσφψω"}
# xi is more often an item of x than a Greek letter.
_GREEK = {word: c for c, word in _LETTERS.items() if word != "xi"} | {"eps": "ε", "lambda_": "λ"}
_ACCENTS = {"hat": "hat", "bar": "bar", "tilde": "tilde", "\u0302": "hat"}
_SYMBOL = re.compile(
    rf"(?P<letter>{'|'.join(_GREEK)}|[A-Za-z{''.join(_LETTERS)}])"
    rf"(?:_?(?P<accent>{'|'.join(_ACCENTS)}))?"
    r"(?:_(?P<label>[A-Za-z0-9]+)|(?<=W)(?P<kind>[a-z]{1,2}))?"
    r"(?P<number>[0-9₀-₉]*)(?P<primes>′*)"
)
_INDEXED = re.compile(r"(.+)\[([-−+t0-9:, ]+)\]")
_ONE_SYMBOL = re.compile(r"[\w.…′\u0300-\u036f]*(\[[^\[\]]*\]|\([^()]*\))*[₀-₉]*")
_DIGITS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789", "_[]")


def is_one_symbol(name: str) -> bool:
    """Whether it can stand in a formula without brackets, as `a + b` cannot."""
    return bool(_ONE_SYMBOL.fullmatch(name))


def look(name: str) -> str:
    """Equal for names that a reader could not tell apart once they are set, as mu1 and μ₁."""
    if match := _SYMBOL.fullmatch(name):
        letter, accent, *rest = match.groups("")
        name = _GREEK.get(letter, letter) + _ACCENTS.get(accent, "") + "".join(rest)
    return name.translate(_DIGITS)


def latex_text(text: str) -> str:
    """Any text, as typed. Special characters go outside `\\text`, where every renderer agrees."""
    parts = re.split(f"([{re.escape(''.join(_IN_MATH))}])", text)
    return "".join(_IN_MATH.get(part) or rf"\text{{{part}}}" for part in parts if part)


def latex_name(text: str) -> str:
    indexed = _INDEXED.fullmatch(text)
    stem, index = (indexed[1], indexed[2].replace("−", "-")) if indexed else (text, "")
    is_subscript = not {":", ","} & set(index)
    if not (match := _SYMBOL.fullmatch(stem)):
        word = stem.rstrip("₀₁₂₃₄₅₆₇₈₉")
        marks = [stem[len(word) :].translate(_DIGITS), index]
        if any(marks) and is_subscript and word.isidentifier():
            return f"{{{latex_text(word)}}}_{{{','.join(filter(None, marks))}}}"
        return latex_text(text)
    letter = _GREEK.get(match["letter"], match["letter"])
    letter = rf"\{_LETTERS[letter]}" if letter in _LETTERS else letter
    if match["accent"]:
        letter = rf"\{_ACCENTS[match['accent']]}{{{letter}}}"
    label = match["label"] or match["kind"] or ""
    label = rf"\mathrm{{{label}}}" if len(label) > 2 else label
    label += unicodedata.normalize("NFKC", match["number"])
    below = ",".join(filter(None, [label, index * is_subscript]))
    letter += "'" * len(match["primes"])
    symbol = f"{letter}_{{{below}}}" if below else f"{{{letter}}}"
    return symbol if is_subscript else f"{symbol}[{index}]"
