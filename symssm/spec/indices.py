"""Repeated lines and sums in a model file, written out as text before it is parsed.

`dX{i} = -k{i}*X{i}*dt for i in 1..n` stands for n lines, and `sum(X{i} for i in 1..n)` for n terms. An index
is a number or a label. Whole numbers are added and compared here, and nothing is evaluated.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from symssm.spec import limits
from symssm.spec.grammar import CONDITIONS, checked_name, is_reserved, located, quoted
from symssm.support.errors import ModelError, counted, suggestion

Value = int | float | str
Scope = Mapping[str, Any]  # what each index stands for: a value, or a list of values or of tuples of them

WORK = 10 * limits.CHARACTERS  # characters read while repeating, which bounds loops that write nothing

_CLAUSE = re.compile(r"(?<![\w{])(?:(for)\s++(?=\w++\s*+(?:,|in\b))|(if)\s++(?=[\w-]))|[()]")
_FOR = re.compile(r"([\w\s,]+?)(?<=\s)in\b(.*)", re.DOTALL)
_COMPARISON = re.compile("(<=|>=|==|!=|<|>)")
_SUM = re.compile(r"(?<![\w}])sum\s*+\((?!\s*+0\s*+\))")  # sum(0) is the start of a state of that name
_WORD = re.compile(r"(?:[\w.]|\{[^{}]*+\})++")
_BRACES = re.compile(r"\{([^{}]*+)\}")
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?")
_LABEL = re.compile(rf"\w{{1,{limits.NAME_LENGTH}}}")
_FORM = "A repeated line ends with its range, as in dX{i} = -k{i}*X{i}*dt + dW{i} for i in 1..3."


class Indices:
    """The sizes and lists of a file's [indices] table, with the values in `given` in place of its own."""

    def __init__(self, table: Any, given: Mapping[str, Any] | None = None) -> None:
        if not isinstance(table, dict) or not isinstance(given := given or {}, Mapping):
            raise ModelError("indices must be a table of sizes and lists, such as n = 3 or months = [3, 12].")
        for name in given:
            if name not in table:
                hint = suggestion(str(name), table) if table else ""
                raise ModelError(f"{quoted(name)} is not in the model's [indices]. {hint}".rstrip())
        with located("In [indices]"):
            self.scope = {_index_name(name): _entry(entry) for name, entry in {**table, **given}.items()}
        self.work = 0
        self.made: dict[
            tuple[str, str], list[str]
        ] = {}  # the indices in each name, by its pattern and itself

    def lines(self, line: str) -> list[str]:
        """The lines that one line stands for."""
        return [self._written(body, scope) for body, scope in self._repeated(line, self.scope)]

    def document(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """A file with the names in its lists, and the keys of its tables, written out."""
        found = {}
        for key, entry in document.items():
            with located(f"In {key}"):
                found[key] = entry if key in ("equations", "indices") else self._expanded(entry, key)
        return found

    def _expanded(self, entry: Any, key: str) -> Any:
        if isinstance(entry, dict):
            return self._table(entry, expressions=key != "units")
        if isinstance(entry, list) or _repeats(entry):
            names = entry if isinstance(entry, list) else [entry]
            return [each for name in names for each in (self.lines(name) if _repeats(name) else [name])]
        return entry

    def _table(self, table: Mapping[str, Any], expressions: bool) -> dict[str, Any]:
        """A name with a line of its own is an exception to a repeated line."""
        found: dict[str, Any] = {}
        for key, entry in table.items():
            if not _repeats(key):
                found[key] = entry
                continue
            for body, scope in self._repeated(key, self.scope):
                if (name := self._written(body, scope)) in table:
                    found[name] = table[name]
                elif name in found:
                    raise ModelError(f"{quoted(name)} is given twice.")
                else:
                    found[name] = (
                        self._written(entry, scope) if expressions and isinstance(entry, str) else entry
                    )
        return found

    def _repeated(self, text: str, scope: Scope) -> Iterator[tuple[str, Scope]]:
        body, clauses = _clauses(text)
        limits.require_at_most(len(clauses), limits.NESTING, "uses of for and if in one place")
        if not body:
            raise ModelError(_FORM)
        return ((body, each) for each in self._scopes(clauses, scope))

    def _scopes(self, clauses: list[tuple[str, str]], scope: Scope) -> Iterator[Scope]:
        if not clauses:
            yield scope
            return
        (word, text), *rest = clauses
        self._spend(len(text))
        if word == "if":
            yield from self._scopes(rest, scope) if _holds(text, scope) else ()
            return
        if not (parts := _FOR.fullmatch(text)):
            raise ModelError(_FORM)
        names = [_index_name(name.strip()) for name in parts[1].split(",")]
        if taken := [name for name in names if name in scope or names.count(name) > 1]:
            raise ModelError(f"The index {taken[0]} is already in use here. Give this one another name.")
        for member in _members(parts[2].strip(), scope):
            values = member if isinstance(member, tuple) else (member,)
            if len(values) != len(names):
                raise ModelError(
                    f"for {', '.join(names)} takes {counted(len(names), 'value')} at a time, but a member of "
                    f"{quoted(parts[2].strip())} has {len(values)}."
                )
            self._spend(len(scope) + len(names))
            yield from self._scopes(rest, {**scope, **dict(zip(names, values, strict=True))})

    def _written(self, text: str, scope: Scope, depth: int = 0) -> str:
        """The text with its sums written out, and each index replaced by its value."""
        limits.require_at_most(depth, limits.NESTING, "sums within one another")
        self._spend(len(text))
        pieces, done = [], 0
        while start := _SUM.search(text, done):
            end = _closing(text, start.end())
            inside = text[start.end() : end]
            if not _clauses(inside)[1]:
                raise ModelError("A sum holds its own range, as in sum(k{i}*X{i} for i in 1..3).")
            terms = [self._written(body, each, depth + 1) for body, each in self._repeated(inside, scope)]
            pieces += [self._filled(text[done : start.start()], scope), f"({' + '.join(terms) or 0})"]
            done = end + 1
        return "".join([*pieces, self._filled(text[done:], scope)])

    def _filled(self, text: str, scope: Scope) -> str:
        filled = _WORD.sub(lambda word: self._word(word[0], scope), text)
        self._spend(len(filled))
        return filled

    def _word(self, word: str, scope: Scope) -> str:
        if word in scope or _BRACES.fullmatch(word):
            text = str(_value(word.strip("{}"), scope))
            return f"({text})" if text.startswith("-") else text
        if "{" not in word:
            return word
        values = [str(_value(each, scope)) for each in _BRACES.findall(word)]
        pattern = _BRACES.sub("{}", word)
        if not (name := pattern.format(*values)).isidentifier():
            raise ModelError(f"{quoted(word)} becomes {quoted(name)}, which is not a name.")
        if self.made.setdefault((pattern, name), values) != values:
            raise ModelError(f"{quoted(word)} becomes {name} in two ways. Put _ between its indices.")
        return name

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > WORK:
            raise ModelError("The model is too large with its repeated lines and sums written out.")


def _repeats(text: Any) -> bool:
    return isinstance(text, str) and ("{" in text or bool(_clauses(text)[1]))


def _clauses(text: str) -> tuple[str, list[tuple[str, str]]]:
    """What is repeated, and each `for` and `if` that follows it outside any brackets."""
    depth, found = 0, list[re.Match[str]]()
    for mark in _CLAUSE.finditer(text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth == 0 and (mark[1] or (mark[2] and found)):
            found.append(mark)
    ends = [*(mark.start() for mark in found), len(text)]
    clauses = [(m[1] or m[2], text[m.end() : end].strip()) for m, end in zip(found, ends[1:], strict=True)]
    return text[: ends[0]].strip() if found else text, clauses


def _closing(text: str, start: int) -> int:
    depth = 1
    for place in range(start, len(text)):
        depth += (text[place] == "(") - (text[place] == ")")
        if depth == 0:
            return place
    raise ModelError("A ')' is missing at the end of a sum.")


def _members(text: str, scope: Scope) -> Iterable[Value | tuple[Value, ...]]:
    """Of a range such as 1..n, a list such as [x, y], or a list in [indices]."""
    if isinstance(scope.get(text), list):
        return scope[text]
    if text.startswith("[") and text.endswith("]"):
        return [_literal(each.strip(), scope) for each in text[1:-1].split(",") if each.strip()]
    first, dots, last = text.partition("..")
    if not dots or ":" in text:
        lists = [name for name, entry in scope.items() if isinstance(entry, list)]
        raise ModelError(
            f"{quoted(text)} is not a range such as 1..n, a list such as [x, y], or a list in [indices]. "
            + (suggestion(text, lists) if lists else _FORM)
        )
    return range(_whole(first, scope), _whole(last, scope) + 1)


def _holds(text: str, scope: Scope) -> bool:
    parts = _COMPARISON.split(text)
    if len(parts) != 3:
        raise ModelError(f"After if comes one comparison of indices, such as j != i, not {quoted(text)}.")
    left, right = _value(parts[0], scope), _value(parts[2], scope)
    if parts[1] not in ("==", "!=") and isinstance(left, str) != isinstance(right, str):
        raise ModelError(f"{quoted(text)} compares a label with a number.")
    return bool(CONDITIONS[parts[1]](left, right))


def _value(text: str, scope: Scope) -> Value:
    """Of an index, a number, or a sum such as i + 1."""
    text = text.strip()
    if isinstance(scope.get(text), list):
        raise ModelError(f"{text} is a list in [indices], so it can stand only after 'for ... in'.")
    return _literal(text, scope) if text in scope or _NUMBER.fullmatch(text) else _whole(text, scope)


def _whole(text: str, scope: Scope) -> int:
    total = 0
    for term in text.strip().removeprefix("+").replace("-", "+-").removeprefix("+").split("+"):
        name = term.strip().removeprefix("-").strip()
        if name.isidentifier() and name not in scope:
            raise ModelError(
                f"{quoted(name)} is not an index. Give it a range, or put it in [indices]. {_FORM}"
            )
        value = _literal(name, scope) if name in scope or _NUMBER.fullmatch(name) else None
        if not isinstance(value, int):
            raise ModelError(
                f"{quoted(text.strip())} must be a whole number, or a sum of them such as n - 1."
            )
        total += -value if "-" in term else value
    return total


def literal(text: str) -> Value:
    """A number, or else a label."""
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] or number[2] else int(text)
    return text.strip("'\"")


def _literal(text: str, scope: Scope) -> Value:
    return _checked(scope[text] if text in scope else literal(text))


def _index_name(name: str) -> str:
    if is_reserved(checked_name(name, plain=True)):
        raise ModelError(f"{name} cannot be an index: t, dt, pi and noises such as dW are reserved.")
    return name


def _entry(entry: Any) -> Any:
    entry = entry.tolist() if hasattr(entry, "tolist") else entry  # from numpy or pandas
    if not isinstance(entry, list | tuple | range):
        return _checked(entry)
    if len(entry[: limits.SIZE + 1]) > limits.SIZE:
        raise ModelError(f"A list may have at most {limits.SIZE:,} members.")
    return [
        tuple(map(_checked, each)) if isinstance(each, list | tuple) else _checked(each) for each in entry
    ]


def _checked(value: Any) -> Value:
    value = value.tolist() if hasattr(value, "tolist") else value
    is_number = type(value) in (int, float) and abs(value) < 10**limits.NUMBER_LENGTH
    if not (is_number or (isinstance(value, str) and _LABEL.fullmatch(value))):
        raise ModelError(f"An index is a number, or a label of letters, digits and _, not {quoted(value)}.")
    return value
