"""Finding an answer in a reply, and comparing it. Text is parsed and never executed.

Every search takes linear time, since a model can write anything.
"""

import ast
import contextlib
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

_LONGEST_NUMBER = 100
_LONGEST_EXPRESSION = 500
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(rf"(?:(?<![\w)])-)?\$?(?:{_DIGITS})(?:[eE][-+]?\d{{1,2}}\b)?(?:/\d+)?")
_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def last_block(text: str, tag: str) -> str | None:
    """What the last `<tag>…</tag>` holds."""
    before, closed, _ = text.rpartition(f"</{tag}>")
    _, opened, inside = before.rpartition(f"<{tag}>")
    return inside.strip() if opened and closed else None


def thinks_once(text: str) -> bool:
    """There is exactly one `<think>` block, and it opens before it closes."""
    once = text.count("<think>") == text.count("</think>") == 1
    return once and text.index("<think>") < text.index("</think>")


def last_boxed(text: str) -> str | None:
    _, found, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer("[{}]", rest if found else ""):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return None


def marked_answer(text: str) -> str | None:
    """The text's answer: in an `<answer>` block, in `\\boxed{}`, or after `####`."""
    block = last_block(text, "answer")
    text = text if block is None else block
    if (boxed := last_boxed(text)) is not None:
        return boxed
    # A Markdown heading starts so too, but more lines follow it.
    _, found, tail = text.rstrip().rpartition("####")
    return tail.strip() if found and "\n" not in tail.strip() else block


def normalized(answer: str) -> str:
    """Without the spaces, case and LaTeX that change no meaning."""
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1", answer.replace("−", "-"))
    text = re.sub(
        r"\\left|\\right|\\[!,; ]|\^\{?\\circ\}?|\\?[$%]|\s", "", text.replace("{,}", ",")
    )
    text = re.sub(r"\\[dt]?frac(\d)(\d)", r"\1/\2", text)
    text = re.sub(r"\\[dt]?frac\{(-?\w+)\}\{(\w+)\}", r"\1/\2", text)
    return re.sub(r"\\[dt]frac", r"\\frac", text).removesuffix(".").lower()


def as_number(text: str) -> Fraction | None:
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text):
        return None
    top, _, bottom = text.replace(",", "").replace("$", "").partition("/")
    return Fraction(top) / int(bottom or 1) if int(bottom or 1) else None


def numbers_in(text: str) -> list[Fraction | None]:
    text = re.sub(
        r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text.replace("−", "-").replace("\\$", "$")
    )
    return [as_number(found) for found in _NUMBER.findall(text.replace("{,}", ","))]


def lone_number(marked: str) -> list[Fraction | None]:
    """The number in the likes of `18 dollars` or `x = 5`, but none from a formula."""
    found = numbers_in(marked.replace("\\!", ""))
    return found if len(found) == 1 and not re.search(r"[\\^√π!]", normalized(marked)) else []


def same(given: str, truth: str) -> bool:
    """Equal as numbers, to a millionth, or else as normalised text."""
    ours, theirs = as_number(normalized(given)), as_number(normalized(truth))
    if ours is None or theirs is None:
        return normalized(given) == normalized(truth)
    return near(ours, theirs)


def near(given: Fraction | None, truth: Fraction) -> bool:
    return given is not None and abs(given - truth) <= Fraction(1, 10**6) * min(
        abs(truth), Fraction(1)
    )


def arithmetic(expression: str) -> tuple[Fraction, list[int]] | None:
    """The value of whole numbers joined by + - × ÷ and brackets, and those numbers; or None."""
    expression = expression.translate(str.maketrans("×÷−", "*/-")).strip()
    used: list[int] = []

    def value(node: ast.expr) -> Fraction:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            used.append(node.value)
            return Fraction(node.value)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
            return _OPERATIONS[type(node.op)](value(node.left), value(node.right))
        raise SyntaxError

    if len(expression) <= _LONGEST_EXPRESSION and re.fullmatch(r"[-+*/()0-9 ]+", expression):
        with contextlib.suppress(SyntaxError, ZeroDivisionError, RecursionError, MemoryError):
            return value(ast.parse(expression, mode="eval").body), used
    return None
