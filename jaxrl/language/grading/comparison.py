"""Whether an answer equals the true one: True, False, or None if that cannot be told."""

import re
from fractions import Fraction

from jaxrl.errors import missing_extra
from jaxrl.language.grading import worker
from jaxrl.language.grading.quantities import Quantity, is_unit, quantity, stated, tidy

LONGEST = 1_000  # characters of a formula or a number
_COMMAND = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|sqrt|(?:arc)?(?:sin|cos|tan)h?")
# As arithmetic, 4:30 would equal 2:15, one date another, H2O HO2, and 52 in base 8 plain 52.
_NO_ARITHMETIC = re.compile(
    r"\d+(?:[-/.]\d+){2,}|\d+-\d+|\d+(?::\d\d\b|_).*|(?:[A-Z][a-z]?\d*){2,}"
)
_UNIT = re.compile(r"\\(?:text|mathrm|mbox) ?\{([^{}]*)\}(?:\^\{?[23]\}?)?$")
_SPAN = re.compile(r"\$\$?([^$]{1,1000})\$|\\[(\[]((?:[^\\]|\\[^()\[\]]){1,1000})\\[)\]]")


def words_in(text: str) -> list[str]:
    """Shorter runs of letters may be products of variables."""
    return re.findall(r"[^\W\d_]{4,}", _COMMAND.sub(" ", text))


def _as_text(answer: str) -> str:
    text = re.sub(r"(?<!\d)\s|\s(?!\d)|[%°]", "", tidy(answer)).removesuffix(".").lower()
    return re.sub(r"^\((\w)\)$", r"\1", re.sub(r"\\[dt]frac", r"\\frac", text))


def _formula(answer: str) -> tuple[str, str] | None:
    """Its LaTeX and its unit; None for what is compared as text."""
    if (plain := quantity(answer)) and "%" not in plain.unit and "=" not in answer:
        is_decimal = re.fullmatch(r"-?\d*\.\d+", tidy(answer))  # which may be a rounded value
        return tidy(answer) if is_decimal else str(plain.value), plain.unit
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", answer).strip().removesuffix(".").strip("* ")
    text = re.sub(r"√(\d+|\w)", r"\\sqrt{\1}", re.sub("[−–]", "-", text).replace("**", "^"))
    text, unit = re.sub(r"\^(\d{2,})", r"^{\1}", text), ""
    if (found := _UNIT.search(text)) and is_unit(f" {found[1].strip()}") and found.start():
        text, unit = text[: found.start()], tidy(found[0])
    is_maths = re.search(r"[-\d^+=<>*/π]|\\[a-z]", tidy(text)) and not words_in(text)
    # math-verify would add up numbers that stand side by side.
    is_misread = _NO_ARITHMETIC.fullmatch(tidy(text)) or re.search(r"(?<![_^])\d\s+\d", text)
    return (text, unit) if is_maths and not is_misread else None


def is_text(truth: str) -> bool:
    """Whether it is neither a number nor a formula."""
    return len(truth) > LONGEST or not (quantity(truth) or _formula(truth))


def _require_math_verify() -> None:
    if not worker.is_installed():
        raise missing_extra("math-verify", "language")


def check(truth: str) -> None:
    """Raise if answers cannot be compared with this one."""
    if not is_text(truth) and not quantity(truth):
        _require_math_verify()


def _units_agree(ours: str, theirs: str) -> bool:
    def singular_words(unit: str) -> list[str]:
        return re.sub(r"(?<=\w\w)s\b|[.,]", " ", unit.lower().replace("°", "degree ")).split()

    return all(a == b for a, b in zip(singular_words(ours), singular_words(theirs), strict=False))


def _same_quantity(ours: Quantity, theirs: Quantity) -> bool | None:
    def near(given: Fraction, truth: Fraction) -> bool:
        return abs(given - truth) <= min(abs(truth), Fraction(1)) / 10**6

    shares = [x.unit.startswith(("%", "percent")) for x in (ours, theirs)]
    if near(ours.value, theirs.value):
        return all(shares) or _units_agree(ours.unit, theirs.unit) or None
    return near(ours.value / 100 ** shares[0], theirs.value / 100 ** shares[1])


def same(given: str, truth: str) -> bool | None:
    """Numbers are equal to a millionth, formulas by math-verify, and the rest as text."""
    if not given.strip():
        return None
    if max(len(given), len(truth)) > LONGEST:
        return _as_text(given) == _as_text(truth) or None
    number = quantity(truth)
    unknowns = {name for x in (given, truth) for name in re.findall(r"^(\w) ?=", tidy(x))}
    if len(unknowns) > 1:
        return False
    if number and (ours := quantity(given, in_sentence=True)):
        return _same_quantity(ours, number)
    if _as_text(given) == _as_text(truth):
        return True
    if not (wanted := _formula(truth)):
        return False
    # An open sum, such as the question itself, does not give the number that is asked for.
    is_open = number and re.fullmatch(r"(?:[-+*/×÷\d\s().,]|\\times|\\cdot|\\div)+", given)
    if (is_open and re.search(r"\d\D+\d", given)) or not (found := _formula(given)):
        return None
    _require_math_verify()
    verdict = worker.equivalent(found[0], wanted[0])
    return verdict and (_units_agree(found[1], wanted[1]) or None)


def same_unmarked(prose: str, truth: str, *, first: bool = False) -> bool | None:
    """Judge by the last number, or the first; for a formula, by what stands between `$` signs."""
    if prose.strip() and _as_text(prose) == _as_text(truth):
        return True
    if is_text(truth):
        return False if len(words_in(prose)) == 1 else None
    if (number := quantity(truth)) and (ours := stated(prose, first=first)):
        return _same_quantity(ours, number)
    spans = list(_SPAN.finditer(prose))
    if spans and not re.search(
        r"\d", prose[: spans[0].start()] if first else prose[spans[-1].end() :]
    ):
        return same("".join(spans[0 if first else -1].groups("")), truth)
    return None if number and words_in(prose) else same(prose, truth)
