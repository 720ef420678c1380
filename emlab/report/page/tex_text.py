"""Any text as LaTeX that needs no package, and about how wide it will be."""

import itertools
import unicodedata

from emlab.escaping import one_line

_TEXT = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",  # as in a formula; the text font has only a raised accent
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After the end of a row, a bare [ or * would be read as an option of that command.
    "[": "{[}",
    "*": "{*}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "‘": r"\textquoteleft{}",
    "’": r"\textquoteright{}",
    "…": r"\dots{}",
    "\N{NO-BREAK SPACE}": "~",
    "£": r"\pounds{}",
    "€": r"\texteuro{}",
    "§": r"\S{}",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "œ": r"\oe{}",
    "Œ": r"\OE{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "ı": r"\i{}",
}
_MATH = {
    "±": r"\pm",
    "×": r"\times",
    "÷": r"\div",
    "·": r"\cdot",
    "∞": r"\infty",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "ℓ": r"\ell",
    "ϕ": r"\phi",
    "ϵ": r"\epsilon",
    "−": "-",
    "√": r"\surd",
    "°": r"^\circ",
    "′": "'",
    "µ": r"\mu",
    "ε": r"\varepsilon",
    "φ": r"\varphi",
    "ς": r"\varsigma",
    **{digit: f"^{n}" for n, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{digit: f"_{n}" for n, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    # TeX has a command only for those Greek letters that look like no Latin one.
    **{
        letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        for letter in "αβγδζηθικλμνξπρστυχψω"
    },
    **{
        letter: "\\" + unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda")
        for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"
    },
    **{
        g: f"\\mathrm{{{latin}}}"
        for g, latin in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)
    },
}
# The combining marks: grave, acute, circumflex, tilde, macron, breve, dot, diaeresis, ring, double
# acute, caron and cedilla.
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))


def escape(text: str) -> str:
    """LaTeX that prints `text` as it is, on one line.

    Other scripts go to XeLaTeX and LuaLaTeX as they are. pdfLaTeX would stop at them, so it gets
    their code points.
    """
    parts: list[str] = []
    for known, group in itertools.groupby(_characters(text), lambda c: bool(_spelling(c))):
        run = list(group)
        if known:
            parts += map(_spelling, run)
        else:
            codes = r"\allowbreak".join(f"{{[U+{ord(character):04X}]}}" for character in run)
            parts.append(rf"\ifdefined\Umathcode{{{''.join(run)}}}\else{codes}\fi{{}}")
    # Two hyphens would be joined into a dash.
    return "".join(parts).replace("--", "-{}-").replace("--", "-{}-")


def _characters(text: str) -> str:
    return unicodedata.normalize("NFC", one_line(text))


def _spelling(character: str) -> str:
    """Empty if LaTeX has none."""
    if character in _TEXT:
        return _TEXT[character]
    if character in _MATH:
        return f"${_MATH[character]}$"
    if character.isascii():
        return character
    apart = unicodedata.normalize("NFD", character)
    letter, mark = apart[0], apart[1:]
    if letter.isascii() and mark in _ACCENTS:
        return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return ""


def width(text: str) -> float:
    """In ems of Computer Modern, and sooner too much than too little."""
    return sum(map(_width, _characters(text)))


def _width(character: str) -> float:
    if not _spelling(character):
        return 5.5
    if character in "MW…—∞→←ÆŒ":
        return 1.05
    if character in " .,:;'!|[]ijlf-":
        return 0.34
    if character in "rst()":
        return 0.4
    if character.isdigit() or character in "acego/–":
        return 0.5
    return 0.56 if character.islower() and character.isascii() and character not in "mw" else 0.84
