"""Expressions on columns, such as log(TG) or age >= 18, in R's spelling or in Python's.

They are parsed and never run: each node is looked up in the tables below, so that neither a formula nor the
command recorded in a run can do more than arithmetic.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.errors import UsageError
from gwas2stage.progress import log
from gwas2stage.samples.cohort import Factor
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import listing

TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"""
    r"|(?P<name>`[^`]+`|[^\W\d][\w.]*)|%in%|&&|\|\||\*\*|[<>=!]=|\S"
)
_AS_PYTHON = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not", "%in%": "in"}
_AS_PYTHON |= {"TRUE": "1", "True": "1", "FALSE": "0", "False": "0", "NA": "None"}
_AS_PYTHON |= {word: word for word in ("and", "or", "not", "in")}
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")},
}
_CATEGORIES = ("C", "factor", "as.factor")
_OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.UAdd: np.positive, ast.USub: np.negative, ast.Not: np.logical_not},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}
_MOST_TOKENS = 500  # Deeper nesting would pass Python's limit on recursion.


class Columns(Protocol):
    """The columns that an expression may name, over all the samples."""

    def numbers(self, name: str) -> Floats: ...

    def labels(self, name: str, declared: bool) -> Factor: ...


@dataclass(frozen=True)
class Expression:
    """A column, or something computed from columns."""

    name: str  # As the user wrote it.
    columns: tuple[str, ...]
    tree: ast.expr | None = None  # None for a column as it stands.

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, (name,))

    @classmethod
    def parse(cls, text: str, option: str) -> "Expression":
        names: dict[str, str] = {}  # A name may be a keyword of Python, as yield is, or hold any character.
        tokens, words = list(TOKEN.finditer(text)), []
        for token in tokens:
            word = repr(token[0][1:-1]) if token["text"] else _AS_PYTHON.get(token[0], token[0])
            if token["name"] and token[0] not in _AS_PYTHON:
                word = f"_{len(names)}"
                names[word] = token[0].strip("`")
            words.append(word)
        try:
            if len(words) > _MOST_TOKENS:
                raise SyntaxError
            tree = ast.parse(" ".join(words), mode="eval").body
        except (SyntaxError, ValueError):
            advice = 'write == to compare, "quotes" around text, and `backticks` around an unusual name'
            raise UsageError(f"{option}: {shown(text)} cannot be read: {advice}") from None
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        columns = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
                columns += [] if node in called else [node.id]
        if not columns:
            raise UsageError(f"{option}: {shown(text)} names no column")
        return cls(text.strip(), tuple(dict.fromkeys(columns)), tree)

    def category(self, columns: Columns) -> Factor | None:
        """The labels that C() or factor() asks for, if the expression is one of those."""
        match self.tree:
            case ast.Call(ast.Name(function), [ast.Name(column)], []) if function in _CATEGORIES:
                return columns.labels(column, declared=True)
        return None

    def evaluate(self, columns: Columns) -> Floats:
        """NaN where a value that it needs is missing, and infinite where it is undefined, as log(0) is."""
        assert self.tree is not None
        with np.errstate(all="ignore"):
            return _Evaluator(self.name, columns).value(self.tree)


def _applied(function: Callable[..., Any], *arguments: Floats) -> Floats:
    result = np.asarray(function(*arguments), float)
    defined = reduce(np.logical_and, map(np.isfinite, [result, *arguments]))
    return np.where(
        reduce(np.logical_or, map(np.isnan, arguments)), np.nan, np.where(defined, result, np.inf)
    )


def _both(left: Floats, right: Floats) -> Floats:
    """As in R, false and missing is false."""
    return np.where((left == 0) | (right == 0), 0, _applied(np.logical_and, left, right))


def _not(values: Floats) -> Floats:
    return _applied(np.logical_not, values)


def _either(left: Floats, right: Floats) -> Floats:
    return _not(_both(_not(left), _not(right)))


@dataclass(frozen=True)
class _Evaluator:
    text: str
    columns: Columns

    def value(self, node: ast.expr) -> Floats:
        match node:
            case ast.Name(column):
                return self.columns.numbers(column)
            case ast.Constant(int() | float() | None as number):
                return np.array("nan" if number is None else str(number), float)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return _applied(_OPERATORS[type(operator)], self.value(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _applied(_OPERATORS[type(operator)], self.value(left), self.value(right))
            case ast.BoolOp(operator, parts):
                return reduce(_both if isinstance(operator, ast.And) else _either, map(self.value, parts))
            case ast.Compare(first, operators, others):
                return reduce(_both, map(self._compared, [first, *others], operators, others))
            case ast.Call(ast.Name(name), [argument], []) if name.removeprefix("np.") in _FUNCTIONS:
                return _applied(_FUNCTIONS[name.removeprefix("np.")], self.value(argument))
            case ast.Call(ast.Name("is.na"), [ast.Name(column)], []):
                return (self.columns.labels(column, declared=True).codes < 0).astype(float)
            case ast.Call(ast.Name("ifelse"), [condition, yes, no], []):
                test = self.value(condition)
                return np.where(np.isfinite(test), np.where(test, self.value(yes), self.value(no)), test)
        raise UsageError(
            f"{shown(self.text)} cannot be computed: use arithmetic, comparisons, {', '.join(_FUNCTIONS)}, "
            "ifelse(test, yes, no) and is.na(COLUMN), or C(COLUMN) as a whole covariate"
        )

    def _compared(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Floats:
        match left, operator, right:
            case _, ast.NotIn() | ast.NotEq(), _:
                return _not(
                    self._compared(left, ast.In() if type(operator) is ast.NotIn else ast.Eq(), right)
                )
            case _, ast.In(), ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items) if items:
                return reduce(_either, (self._compared(left, ast.Eq(), item) for item in items))
            case _, ast.In(), ast.Constant():
                return self._compared(left, ast.Eq(), right)
            case (ast.Name(column), ast.Eq(), ast.Constant(str(level))) | (
                ast.Constant(str(level)),
                ast.Eq(),
                ast.Name(column),
            ):
                factor = self.columns.labels(column, declared=False)
                if level not in factor.levels:
                    log.warning(f"no sample's {column} is {shown(level)}: it has {listing(factor.levels)}")
                return np.array([*(own == level for own in factor.levels), np.nan])[factor.codes]
        return self.value(ast.BinOp(left, operator, right))  # type: ignore[arg-type]
