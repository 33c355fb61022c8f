"""Formulae from text. The text is parsed and checked against a whitelist; it is never run."""

import ast
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from hepfit.core.errors import ModelError, unknown
from hepfit.core.expression import Expression, Operand, Variable, apply, as_expression, where

MOST_CHARACTERS = 20_000
MOST_TOKENS = 4000
DEEPEST_NESTING = 50
_LONGEST_QUOTE = 80

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>@[0-9]+|(?:TMath::|std::)?[^\W\d]\w*)"
    r"|(?P<symbol>\*\*|&&|\|\||[<>=!]=|[-+*/^<>!(),])"
    r"|\S"
)
# Python's `~` binds as tightly as C's `!`, which its `not` does not.
_IN_PYTHON = {"^": "**", "&&": "and", "||": "or", "!": "~"}
_HINTS = {
    "?": "write where(condition, a, b) for condition ? a : b",
    "[": "write @0 or a name for x[0] or [0]",
    "&": "write && for 'and'",
    "|": "write || for 'or'",
    "=": "write == to compare",
}
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def _gaus(x: Any, mean: Any = 0.0, sigma: Any = 1.0) -> Any:
    return np.exp(-0.5 * ((x - mean) / sigma) ** 2)


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_OF_ONE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("abs", "fabs", "sign", "floor", "ceil", *_TRIGONOMETRIC)},
    **{prefix + name: getattr(np, "arc" + name) for name in _TRIGONOMETRIC for prefix in ("a", "arc")},
    **dict.fromkeys(("gamma", "tgamma"), special.gamma),
    **dict.fromkeys(("lgamma", "lngamma"), special.gammaln),
    "erf": special.erf,
    "erfc": special.erfc,
    "sq": np.square,
}
_OF_TWO = {
    "pow": np.power,
    "power": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "atan2": np.arctan2,
    "hypot": np.hypot,
}
# Each function with the numbers of arguments that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{name: (function, (1,)) for name, function in _OF_ONE.items()},
    **{name: (function, (2,)) for name, function in _OF_TWO.items()},
    "where": (where, (3,)),
    "TMath::Gaus": (_gaus, (1, 2, 3)),
    "TMath::Pi": (lambda: math.pi, (0,)),
    "TMath::TwoPi": (lambda: math.tau, (0,)),
    "TMath::E": (lambda: math.e, (0,)),
}


def formula(text: str, /, *positional: Operand, **named: Operand) -> Expression:
    """The expression that `text` describes, as RooFit's `RooFormulaVar`.

    Positional arguments are `@0`, `@1`, ...; those that are parameters or observables also go by their own
    names. `^` and `**` are both powers, and all numbers are real, so 1/2 is 0.5
    (in ROOT it is 0).

    >>> import hepfit as hf
    >>> mu = hf.Parameter("mu", 4.0)
    >>> formula("s * mu - 3 * TMath::Sqrt(@0) + 2^3", mu, s=10).evaluate()
    42.0
    """
    return parse(text, named_arguments(positional, named))


def named_arguments(positional: Sequence[Operand], named: Mapping[str, Operand]) -> dict[str, Operand]:
    """Arguments under every name that a formula may call them by."""
    own = {value.name: value for value in positional if isinstance(value, Variable)}
    return {**own, **{f"@{index}": value for index, value in enumerate(positional)}, **named}


def parse(text: str, names: Mapping[str, Operand]) -> Expression:
    """The expression that `text` describes, in terms of `names`."""
    if not isinstance(text, str):
        raise ModelError(f"a formula must be a string, not {text!r}")
    return _Parser(text, names).expression()


class _Parser:
    """Python's parser sees only operators and a stand-in for each name and number, so `lambda` is a name too."""

    def __init__(self, text: str, names: Mapping[str, Operand]) -> None:
        self.text, self.names = text, {"pi": math.pi, **names}
        self.tokens: dict[int, re.Match[str]] = {}  # By their column in the Python source.

    def expression(self) -> Expression:
        source = self._python_source()
        try:
            tree = ast.parse(source, mode="eval")
        except SyntaxError as error:
            column = error.offset - 1 if error.offset else len(source)
            raise self._error(self._place(column), "an operand or an operator is missing or misplaced") from None
        except (RecursionError, MemoryError):
            raise self._error(0, f"it is nested more than {DEEPEST_NESTING} deep") from None
        return self._convert(tree.body, 0)

    def _python_source(self) -> str:
        if len(self.text) > MOST_CHARACTERS:
            raise self._error(MOST_CHARACTERS, f"it is longer than {MOST_CHARACTERS} characters")
        source, brackets, after_operand = "", [], False
        for token in _TOKEN.finditer(self.text):
            word, place = token.group(), token.start()
            if token.lastgroup is None:
                raise self._error(place, f"{word!r} is not allowed" + (f"; {_HINTS[word]}" if word in _HINTS else ""))
            if len(self.tokens) == MOST_TOKENS:
                raise self._error(place, f"it has more than {MOST_TOKENS} names, numbers and symbols")
            is_symbol = token.lastgroup == "symbol"
            if after_operand and not is_symbol:
                raise self._error(place, f"an operator is missing before {word!r}")
            if word == "(":
                brackets.append(place)
                if len(brackets) > DEEPEST_NESTING:
                    raise self._error(place, f"it is nested more than {DEEPEST_NESTING} deep")
            elif word == ")":
                if not brackets:
                    raise self._error(place, "this bracket was never opened")
                brackets.pop()
            self.tokens[len(source)] = token
            source += (_IN_PYTHON.get(word, word) if is_symbol else "_") + " "
            after_operand = not is_symbol or word == ")"
        if brackets:
            raise self._error(brackets[-1], "this bracket is never closed")
        if not after_operand:
            raise self._error(len(self.text), "it ends where an operand is expected")
        return source

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        place = self._place(node.col_offset)
        if depth > DEEPEST_NESTING:
            raise self._error(place, f"it is nested more than {DEEPEST_NESTING} deep")
        inner = functools.partial(self._convert, depth=depth + 1)
        match node:
            case ast.Name():
                return self._leaf(self.tokens[node.col_offset])
            case ast.BinOp():
                # A long sum leans to the left, and is followed in a loop so that it does not count as nesting.
                chain, first = [node], node.left
                while isinstance(first, ast.BinOp):
                    chain.append(first)
                    first = first.left
                result = inner(first)
                for link in reversed(chain):
                    result = apply(_OPERATORS[type(link.op)], result, inner(link.right))
                return result
            case ast.UnaryOp():
                return apply(_OPERATORS[type(node.op)], inner(node.operand))
            case ast.BoolOp():
                return functools.reduce(_OPERATORS[type(node.op)], map(inner, node.values))
            case ast.Compare(ops=[op], comparators=[right]):
                return apply(_OPERATORS[type(op)], inner(node.left), inner(right))
            case ast.Compare():
                raise self._error(place, "C++ and Python read a chain of comparisons differently; write a < x && x < b")
            case ast.Call(func=ast.Name(col_offset=column), keywords=[]) if self.tokens[column].lastgroup == "name":
                return self._call(self.tokens[column], [inner(argument) for argument in node.args])
            case ast.Call():
                raise self._error(place, "an operator is missing or misplaced at the bracket that follows")
            case _:
                raise self._error(place, "a single value is expected here")

    def _leaf(self, token: re.Match[str]) -> Expression:
        word = token.group()
        if token.lastgroup == "number":
            if math.isinf(float(word)):
                raise self._error(token.start(), "the number is too large")
            return as_expression(float(word))
        if word not in self.names:
            raise self._error(token.start(), unknown("argument", word, self.names))
        return as_expression(self.names[word], f"formula {self._quote(token.start())}: {word}")

    def _call(self, token: re.Match[str], arguments: list[Expression]) -> Expression:
        word = token.group()
        key = word if word in _FUNCTIONS or "::" not in word else word.partition("::")[2].lower()
        if key not in _FUNCTIONS:
            raise self._error(token.start(), unknown("function", word, _FUNCTIONS))
        function, counts = _FUNCTIONS[key]
        if len(arguments) not in counts:
            wanted = " or ".join(map(str, counts))
            raise self._error(
                token.start(), f"{word} takes {wanted} argument{'s' * (counts != (1,))}, not {len(arguments)}"
            )
        return as_expression(function(*arguments))

    def _place(self, column: int) -> int:
        return self.tokens[column].start() if column in self.tokens else len(self.text)

    def _quote(self, place: int) -> str:
        start = max(0, min(place - _LONGEST_QUOTE // 2, len(self.text) - _LONGEST_QUOTE))
        end = start + _LONGEST_QUOTE
        return repr("..." * (start > 0) + self.text[start:end] + "..." * (end < len(self.text)))

    def _error(self, place: int, cause: str) -> ModelError:
        return ModelError(f"formula {self._quote(place)}, at character {place + 1}: {cause}")
