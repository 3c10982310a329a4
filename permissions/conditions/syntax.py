"""Reads CEL into a tree. The evaluator has a parser of its own, but does not show what it read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

# The evaluator has no cost limit, and crashes on very long expressions.
MAX_LENGTH = 1000
MAX_DEPTH = 64
LOOPS = ("all", "exists", "exists_one", "existsOne", "map", "filter")
TYPE_NAMES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")

_GRAMMAR = r"""
?start: expr
?expr: either | either "?" either ":" expr -> ternary
?either: both ("||" both)*
?both: relation ("&&" relation)*
?relation: sum | relation (COMPARISON | IN) sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product TIMES signed -> binary
?signed: member | (NOT | MINUS) signed -> unary
?member: primary
    | member "." NAME -> select
    | member "." NAME "(" [_list] ")" -> method
    | member "[" expr "]" -> index
?primary: "(" expr ")"
    | NAME -> name
    | NAME "(" [_list] ")" -> function
    | "[" [_list] ","? "]" -> list
    | "{" [expr ":" expr ("," expr ":" expr)*] ","? "}" -> map
    | (NUMBER | STRING | TRUE | FALSE | NULL) -> literal
_list: expr ("," expr)*

COMPARISON.2: "==" | "!=" | "<=" | ">=" | "<" | ">"
IN: "in"
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/" | "%"
NOT: "!"
TRUE: "true"
FALSE: "false"
NULL: "null"
NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER.2: /0x[0-9a-fA-F]+[uU]?|[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?|[0-9]+([eE][+-]?[0-9]+|[uU])?/
STRING.2: /[bB]?[rR]("{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')/s
    | /[bB]?("{3}(\\.|[^\\])*?"{3}|'{3}(\\.|[^\\])*?'{3}|"(\\.|[^"\\])*"|'(\\.|[^'\\])*')/s
COMMENT.2: /\/\/[^\n]*/

%ignore /\s+/
%ignore COMMENT
"""
_LOOKS_LIKE_CEL = re.compile(r"""[-+*/%&|?<>=!()\[\]{}"0-9]|\B'|\.\w""", re.ASCII)


@dataclass(frozen=True, slots=True)
class Node:
    kind: str  # A rule of the grammar, or `loop`.
    text: str  # As the author wrote it.
    name: str = ""  # Of the operator, variable, field or function. For a literal, its spelling.
    parts: tuple[Node, ...] = ()  # Operands and arguments. The receiver of a method or a loop comes first.
    value: Any = None  # Of a literal. For a loop, the name of its variable.

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def is_null(self) -> bool:
        return self.kind == "literal" and self.value is None


def parse(source: str) -> Node:
    """Raises `ValueError` with the cause."""
    from lark import UnexpectedInput

    if not source.strip():
        raise ValueError("the condition is empty. Write one, or leave the key out")
    if len(source) > MAX_LENGTH:
        raise ValueError(f"a condition has at most {MAX_LENGTH} characters")
    compile_cel(source)
    try:
        tree = _parser().parse(source)
    except UnexpectedInput as unexpected:
        raise ValueError(f"this is not valid CEL: line {unexpected.line}, column {unexpected.column}") from None
    return _node(tree, source, depth=1)


def compile_cel(source: str) -> Any:
    """The evaluator's program. Raises `ValueError`."""
    import cel  # Slow to import, and many gateways have no condition.

    try:
        return cel.compile(source)
    except Exception as exc:
        # The parser goes on to list its grammar's tokens, which tell the author nothing.
        at = re.search(r"<input>:(\d+):(\d+)", str(exc))
        where = f": line {at[1]}, column {at[2]}" if at else ""
        raise ValueError(f"this is not valid CEL{where}. A condition reads like `params.id < 5`") from None


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(
        _GRAMMAR,
        parser="lalr",
        lexer="basic",
        propagate_positions=True,
        maybe_placeholders=False,
        lexer_callbacks={"COMMENT": _check_comment},
    )


def _check_comment(comment: Token) -> Token:
    """YAML folds the lines of a `>` or unquoted value into one, so a comment would swallow the clauses after it."""
    if _LOOKS_LIKE_CEL.search(comment.removeprefix("//")):
        raise ValueError(
            f"the comment `{comment}` may hide part of the condition, so it can hold only words, with no number or "
            "operator. In YAML, begin the value with `|`, which keeps its line ends"
        )
    return comment


def _node(tree: Tree[Token], source: str, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise ValueError(f"a condition is nested at most {MAX_DEPTH} deep")
    kind = str(tree.data)
    text = source[tree.meta.start_pos : tree.meta.end_pos]
    name = "".join(child for child in tree.children if isinstance(child, str))
    parts = tuple(_node(child, source, depth + 1) for child in tree.children if not isinstance(child, str))

    if kind == "literal":
        return _literal(name)
    if kind == "unary" and name == "-" and _takes_a_sign(parts[0]):
        return Node("literal", text, f"-{parts[0].name}", value=-parts[0].value)
    if kind == "method" and name in LOOPS and len(parts) > 2 and parts[1].kind == "name":
        items, variable, *body = parts
        if any(inner.kind == "loop" for part in body for inner in part.walk()):
            raise ValueError("a condition cannot loop inside a loop")
        return Node("loop", text, name, (items, *body), variable.name)
    return Node(kind, text, name, parts)


def _literal(spelling: str) -> Node:
    if spelling.isdecimal():  # The lowest integer fits CEL only with its sign, which is read later.
        return Node("literal", spelling, spelling, value=int(spelling))
    return Node("literal", spelling, spelling, value=compile_cel(spelling).execute({}))


def _takes_a_sign(node: Node) -> bool:
    is_number = node.kind == "literal" and type(node.value) in (int, float)
    return is_number and not node.name.startswith("-") and not node.name.endswith(("u", "U"))
