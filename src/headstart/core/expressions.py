"""Expressions over the columns of one row. They are parsed and interpreted, never executed as Python.

`Expression.compute_value` takes the array module, so one expression serves NumPy and JAX.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from keyword import iskeyword
from typing import Any, Self

from headstart.core.errors import InputError

MAX_CHARACTERS = 2000
MAX_DEPTH = 200
MAX_TERMS = 4000

# Python operator -> name of the NumPy and JAX function.
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.Mod: "mod", ast.FloorDiv: "floor_divide", ast.USub: "negative", ast.UAdd: "positive",
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
    ast.And: "logical_and", ast.Or: "logical_or", ast.Not: "logical_not",
}  # fmt: skip
_ARGUMENT_COUNTS = {
    **dict.fromkeys(["abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sign", "floor"], 1),
    "atan2": 2, "clip": 3, "where": 3,
}  # fmt: skip
_VARIADIC_FUNCTIONS = {"min": "minimum", "max": "maximum"}
_LIPSCHITZ_OPERATIONS = {
    "add", "subtract", "multiply", "negative", "positive", "abs", "minimum", "maximum", "clip",
    "sin", "cos", "tanh",
}  # fmt: skip

type Term = float | str | tuple[Any, ...]  # a constant, a column name, or (operation, *operands)
# (column, labels) -> the name of a derived column that is 1 where the column contains one of the labels
type LabelResolver = Callable[[str, tuple[str, ...]], str]


@dataclass(frozen=True)
class Expression:
    term: Term
    text: str = field(default="", compare=False)
    hold_targets: tuple[tuple[str, float | str], ...] = field(default=(), compare=False)  # from --hold

    @classmethod
    def parse_text(
        cls,
        text: str,
        resolve_column: Callable[[str], str],
        flag: str,
        resolve_labels: LabelResolver | None = None,
    ) -> Self:
        """Parse `text`. `resolve_column` maps a name in `text` to a column; errors name `flag`.

        With `resolve_labels`, it may also contain text comparisons, `in`, and names with dots.
        """
        try:
            if len(text) > MAX_CHARACTERS:
                raise SyntaxError(f"it is longer than {MAX_CHARACTERS} characters")
            quoted = re.findall(r"`([^`]*)`", text)
            source = re.sub(r"`([^`]*)`", lambda match: f" _quoted_{quoted.index(match[1])} ", text)
            placeholders = {f"_quoted_{index}": name for index, name in enumerate(quoted)}
            with warnings.catch_warnings(action="ignore"):  # SyntaxWarning for spellings such as `1or x`
                tree = ast.parse(source.strip().encode(errors="replace").decode(), mode="eval")
            if resolve_labels:
                tree = _ConditionRewriter(placeholders, resolve_labels).visit(tree)
            term = _build_term(tree.body, lambda name: resolve_column(placeholders.get(name, name)))
            _validate_size(term)
            return cls(term, text)
        except (SyntaxError, OverflowError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else "it is too large"
            functions = ", ".join([*_ARGUMENT_COUNTS, *_VARIADIC_FUNCTIONS])
            raise InputError(
                f"{flag}: {text[:80]!r} can't be read: {cause}. Use numbers, columns (in backticks "
                f"if they have spaces), + - * / ** %, comparisons and {functions}."
                + (" Compare text as in Mode == 'AUTO' or Mode in ('AUTO', 'CAS')." if resolve_labels else "")
            ) from None

    @classmethod
    def from_targets(cls, targets: Mapping[str, float | str]) -> Self:
        """Build the reward of `--hold`: minus the summed absolute errors between columns and targets."""
        errors: list[Term] = [("abs", ("subtract", name, target)) for name, target in targets.items()]
        text = " ".join(
            f"-abs({_format_leaf(name)} - {_format_leaf(target)})" for name, target in targets.items()
        )
        return cls(("negative", _fold_terms("add", errors)), text, tuple(targets.items()))

    def add_expression(self, other: Expression) -> Self:
        """Return the sum, which keeps the `hold_targets` of this expression."""
        return replace(self, term=("add", self.term, other.term), text=f"{self.text} + ({other.text})")

    def split_conjunction(self) -> list[Expression]:
        """Return conditions that all hold exactly where this one does."""
        return [Expression(term, self.text) for term in _iterate_conjuncts(self.term)]

    @property
    def columns(self) -> set[str]:
        return _collect_columns(self.term)

    @property
    def is_differentiable(self) -> bool:
        """Whether the gradient is finite everywhere and the value has no jumps."""
        return _is_differentiable(self.term)

    def find_targets(self) -> dict[str, float | str]:
        """Return `hold_targets`, or else {column: target} for each `abs(column - target)` or its square."""
        return dict(self.hold_targets or _iterate_targets(self.term))

    def build_margin(self) -> Expression:
        """Return the signed margin of a condition: positive where it holds, negative where it doesn't."""
        return Expression(_build_margin(self.term), self.text)

    def compute_value(self, columns: Mapping[str, Any], xp: Any) -> Any:
        """Evaluate elementwise on `columns` with the array module `xp`. True counts as 1.0."""

        def evaluate_term(term: Term) -> Any:
            if isinstance(term, tuple):
                return getattr(xp, term[0])(*map(evaluate_term, term[1:])) * 1.0
            return columns[term] if isinstance(term, str) else term

        return evaluate_term(self.term)


class _ConditionRewriter(ast.NodeTransformer):
    """Replaces text comparisons by derived columns, `in` by equalities, and `a.b` by one name."""

    def __init__(self, placeholders: Mapping[str, str], resolve_labels: LabelResolver) -> None:
        self.placeholders = placeholders
        self.resolve_labels = resolve_labels

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        name = ast.unparse(node)
        return ast.Name(name) if re.fullmatch(r"[\w.]+", name) else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.List(items)]):
                pass
            case ast.Compare(
                ast.Name(name),
                [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()],
                [ast.Constant(str()) as item],
            ) | ast.Compare(ast.Constant(str()) as item, [ast.Eq() | ast.NotEq()], [ast.Name(name)]):
                items = [item]
            case _:
                return node
        if not items:
            return node
        constants = [item.value for item in items if isinstance(item, ast.Constant)]
        labels = tuple(value for value in constants if isinstance(value, str))
        is_member: ast.expr
        if len(labels) == len(items):
            is_member = ast.Name(self.resolve_labels(self.placeholders.get(name, name), labels))
        else:
            is_member = ast.BoolOp(ast.Or(), [ast.Compare(ast.Name(name), [ast.Eq()], [x]) for x in items])
        is_negated = isinstance(node.ops[0], ast.NotEq | ast.NotIn)
        return ast.UnaryOp(ast.Not(), is_member) if is_negated else is_member


def _build_term(node: ast.expr, resolve_column: Callable[[str], str], depth: int = 0) -> Term:
    def build_operand(child: ast.expr) -> Term:
        return _build_term(child, resolve_column, depth + 1)

    if depth > MAX_DEPTH:
        raise SyntaxError(f"it nests more than {MAX_DEPTH} operations")
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name("pi"):
            try:
                return resolve_column("pi")
            except InputError:
                return math.pi
        case ast.Name(name):
            return resolve_column(name)
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)], build_operand(operand)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)], build_operand(left), build_operand(right)
        case ast.BoolOp(operator, operands):
            return _fold_terms(_OPERATORS[type(operator)], list(map(build_operand, operands)))
        case ast.Compare(first, operators, others) if all(type(op) in _OPERATORS for op in operators):
            sides = [build_operand(side) for side in (first, *others)]
            comparisons = zip((_OPERATORS[type(op)] for op in operators), sides, sides[1:], strict=False)
            return _fold_terms("logical_and", list(comparisons))
        case ast.IfExp(test, body, orelse):
            return "where", build_operand(test), build_operand(body), build_operand(orelse)
        case ast.Call(ast.Name(name), arguments, []) if _ARGUMENT_COUNTS.get(name) == len(arguments):
            return name, *map(build_operand, arguments)
        case ast.Call(ast.Name(name), arguments, []) if name in _VARIADIC_FUNCTIONS and len(arguments) > 1:
            return _fold_terms(_VARIADIC_FUNCTIONS[name], list(map(build_operand, arguments)))
    raise SyntaxError(f"{ast.unparse(node)[:40]!r} is not allowed")


def _validate_size(term: Term) -> None:
    """A term can be larger than its text: operand lists nest, and `a < b < c` contains `b` twice."""
    level, term_count = [term], 0
    for _ in range(MAX_DEPTH + 1):
        level = [operand for parent in level if isinstance(parent, tuple) for operand in parent[1:]]
        if not level:
            return
        term_count += len(level)
        if term_count > MAX_TERMS:
            break
    raise OverflowError


def _fold_terms(operation: str, terms: list[Term]) -> Term:
    return reduce(lambda left, right: (operation, left, right), terms)


def _iterate_targets(term: Term) -> Iterator[tuple[str, float | str]]:
    match term:
        case ("abs", ("subtract", str(name), float() | str() as target)) | (
            "power", ("subtract", str(name), float() | str() as target), 2.0,
        ):  # fmt: skip
            yield name, target
        case (_, *operands):
            for operand in operands:
                yield from _iterate_targets(operand)


def _iterate_conjuncts(term: Term) -> Iterator[Term]:
    match term:
        case ("logical_and", *operands):
            for operand in operands:
                yield from _iterate_conjuncts(operand)
        case ("logical_not", ("logical_or", *operands)):
            for operand in operands:
                yield from _iterate_conjuncts(("logical_not", operand))
        case _:
            yield term


def _build_margin(term: Term) -> Term:
    match term:
        case ("less" | "less_equal", low, high) | ("greater" | "greater_equal", high, low):
            return "subtract", high, low
        case ("logical_and", left, right):
            return "minimum", _build_margin(left), _build_margin(right)
        case ("logical_or", left, right):
            return "maximum", _build_margin(left), _build_margin(right)
        case ("logical_not", operand):
            return "negative", _build_margin(operand)
    return "subtract", ("not_equal", term, 0.0), 0.5


def _format_leaf(term: float | str) -> str:
    if isinstance(term, float):
        return repr(term)
    return term if term.isidentifier() and not iskeyword(term) else f"`{term}`"


def _collect_columns(term: Term) -> set[str]:
    if isinstance(term, tuple):
        return set().union(*map(_collect_columns, term[1:]))
    return {term} if isinstance(term, str) else set()


def _is_differentiable(term: Term) -> bool:
    match term:
        case ("divide", numerator, float()):
            return _is_differentiable(numerator)
        case ("power", base, float(exponent)):
            return exponent >= 1 and exponent.is_integer() and _is_differentiable(base)
        case (operation, *operands):
            return operation in _LIPSCHITZ_OPERATIONS and all(map(_is_differentiable, operands))
    return True
