"""A formula in R's notation, as traits and the terms that they are adjusted for."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from gwas2stage.arrays import Bools, Floats
from gwas2stage.errors import InputError, UsageError
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns.expressions import TOKEN, Expression
from gwas2stage.text.lines import shown
from gwas2stage.threads import lazy

MAX_COVARIATE_COLUMNS = 2_000

Term = tuple[Expression, ...]  # Their product.

_SLIPS = {
    r"v\d+ \*\*": "a power of one column must be written as I(age^2)",
    r"\*\* (?![23]( |$))": "a power of a sum must be 2 or 3",
    r"(\* v\d+ ){10}": "it multiplies too many columns",
    r"[^v\d\s+*/:()%in~-]": "only +, -, *, /, :, ^ and brackets may join its terms",
}


@dataclass(frozen=True)
class Formula:
    """Some traits, and the terms that they are all adjusted for beside the intercept."""

    traits: tuple[Expression, ...]
    terms: tuple[Term, ...]

    @lazy
    def variables(self) -> Collection[Expression]:
        return dict.fromkeys(variable for term in self.terms for variable in term)


def _variables_replaced(text: str, known: dict[str, Expression]) -> tuple[str, dict[str, Expression]]:
    """The formula with v0, v1 and so on for its columns and calls, so that formulaic sees only algebra."""
    tokens, words, symbols, at = list(TOKEN.finditer(text)), [], dict[Expression, str](), 0
    while at < len(tokens):
        first, end = tokens[at], at + 1
        if first["name"] and end < len(tokens) and tokens[end][0] == "(":
            depths = np.cumsum([(token[0] == "(") - (token[0] == ")") for token in tokens[end:]])
            end += int(np.argmax(np.append(depths[:-1], 0) == 0)) + 1
        key = " ".join(token[0].strip("`").replace("^", "**") for token in tokens[at:end])
        if first["name"] and key not in known:
            spelt = text[first.start() : tokens[end - 1].end()]
            known[key] = Expression.parse(spelt, "--formula") if end > at + 1 else Expression.of_column(key)
        words.append(symbols.setdefault(known[key], f"v{len(symbols)}") if first["name"] else key)
        at = end
    return " ".join(words), {symbol: variable for variable, symbol in symbols.items()}


def _parse(text: str, known: dict[str, Expression]) -> Formula:
    import formulaic  # It imports pandas, which a plain scan does without.

    def fault(cause: str) -> UsageError:
        return UsageError(f"--formula {text!r}: {cause}")

    algebra, variables = _variables_replaced(text, known)
    left, _, right = (part.strip() for part in algebra.rpartition("~"))
    if not re.fullmatch(r"(v\d+( \+ v\d+)*)?", left):
        raise fault("only + may join the traits: write a difference or a ratio as I(TG / HDL)")
    for pattern, cause in _SLIPS.items():
        if re.search(pattern, right):
            raise fault(cause)
    try:
        terms = [[factor.expr for factor in term.factors] for term in formulaic.Formula(right)]
    except (formulaic.errors.FormulaicError, RecursionError):
        raise fault("an operator, a bracket or a number is misplaced") from None
    if not right or ["1"] not in terms:
        raise fault("every model has an intercept: write ~ 1 for that alone")
    terms.remove(["1"])
    symbols, used = re.findall(r"v\d+", right), {symbol for term in terms for symbol in term}
    if not used <= variables.keys():
        raise fault("a number may multiply a column only inside I()")
    if idle := [
        variables[symbol].name for symbol in symbols if symbol not in used and symbols.count(symbol) == 1
    ]:
        raise fault(f"- removes {shown(idle[0])}, which is no term: join each column of a range by +")
    return Formula(
        tuple(variables[symbol] for symbol in dict.fromkeys(re.findall(r"v\d+", left))),
        tuple(tuple(variables[symbol] for symbol in term) for term in terms),
    )


def parse_formulas(texts: Sequence[str]) -> list[Formula]:
    """A formula with no left side has no traits yet. A variable is one object, however it is spaced."""
    known: dict[str, Expression] = {}
    return [_parse(text, known) for text in dict.fromkeys(texts)]


def refuse_wide_design(columns: int, detail: str = "") -> None:
    if columns > MAX_COVARIATE_COLUMNS:
        raise InputError(
            f"{columns:,} covariate columns are past the limit of {MAX_COVARIATE_COLUMNS:,}{detail}: "
            "choose fewer with --covar-name or --formula"
        )


def term_columns(
    terms: Sequence[Term], values: Mapping[Expression, Floats | Factor], used: Bools
) -> dict[str, Floats | Factor]:
    """The covariates of the terms, by name. The samples `used` decide which levels there are.

    As in R, a category in a product loses its first level if the rest of the product is a term too.
    """
    columns: dict[str, Floats | Factor] = {}
    present = set(map(frozenset, terms))
    for term in terms:
        reads = [values[variable] for variable in term]
        name = ":".join(r.name if isinstance(r, Factor) else v.name for v, r in zip(term, reads, strict=True))
        if len(term) == 1:
            if not isinstance(columns.get(name), Factor):  # C(dose) holds all that dose would add.
                columns[name] = reads[0]
            continue
        factors, levels = [read for read in reads if isinstance(read, Factor)], []
        for variable, read in zip(term, reads, strict=True):
            if isinstance(read, Factor):
                levels.append(np.unique(read.codes[used])[int(frozenset(term) - {variable} in present) :])
        refuse_wide_design(len(columns) + math.prod(map(len, levels)), f", with {name}")
        numbers = math.prod(
            (read for read in reads if not isinstance(read, Factor)), start=np.ones(len(used))
        )
        for codes in product(*levels):
            pairs = list(zip(factors, codes, strict=True))
            label = ":".join([name, *(factor.levels[code] for factor, code in pairs)])
            columns[label] = math.prod((factor.codes == code for factor, code in pairs), start=numbers)
    return columns
