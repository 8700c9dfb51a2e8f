"""Numbers from a table's cells, as programs and spreadsheets write them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = ["", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "#N/A", "N/A", "n/a", "NA", "na"]
_MISSING += ["null", "NULL", "None", "none", "<NA>"]
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_WITH_A_UNIT = r"^(\p{Sc} ?[+-]?\d[\d.,]*|[+-]?\d[\d.,]* ?[\pL\p{Sc}][\pL/]{0,3})$"
_PHASE = r"(?i)^(train(ing)?|val(id(ation)?)?|eval|test)$"
_REWRITES = (
    (r"^(?:tensor|np\.float\d+|array)\(([^,()]+)(?:,.*)?\)$", r"\1"),
    ("\N{MINUS SIGN}", "-"),
    (r"^'", ""),  # A spreadsheet's mark for text.
    (r"(\d)[\pZ'\x{2019}](\d{3})", r"\1\2"),
    (r"(\d)[\pZ'\x{2019}](\d{3})", r"\1\2"),  # Matches do not overlap.
    (r"\pZ%$", "%"),
)


class WrongCell(Exception):
    """Its arguments are the column's name, the row's place, and what the cell should be."""


class Cells:
    """One file's columns. A column that does not show its decimal mark has that of the others.

    Attributes:
        with_units: The names of columns that were left out, though they hold quantities.
    """

    def __init__(self) -> None:
        self._marks: set[str] = set()
        self._numeric: set[str] = set()
        self.with_units: dict[str, str] = {}

    def numbers_of(self, columns: dict[str, Any], counts: list[str]) -> dict[str, Any]:
        """Leaves out the columns of words, dates and flags. `counts` must be numbers."""
        texts = {n: trimmed(c) for n, c in columns.items() if pa.types.is_string(c.type)}
        found = {name: _cast(texts.get(name, cells)) for name, cells in columns.items()}
        if odd := [name for name in texts if found[name] is None]:
            texts |= {name: _rewritten(texts[name]) for name in odd}
            marks = {name: _decimal_marks(cells) for name, cells in texts.items()}
            self._marks.update(*marks.values())
            for name in texts if "," in self._marks else odd:
                own = marks[name] or self._marks
                found[name] = self._numbers(name, texts[name], own, name in counts)
        self._numeric.update(n for n, c in found.items() if c is not None and c.null_count < len(c))
        return {name: cells for name, cells in found.items() if cells is not None}

    def _numbers(self, name: str, cells: Any, marks: set[str], must_be: bool) -> Any:
        if len(marks) == 1:
            group = "." if "," in marks else ","
            is_grouped = _match(cells, _grouped(group, rf"([^\d{group}].*)?"))
            cells = pc.if_else(is_grouped, pc.replace_substring(cells, group, ""), cells)
            cells = pc.replace_substring(cells, ",", ".") if group == "." else cells
        elif len(marks) == 2 and _count(is_unclear := _match(cells, _grouped("."))):
            wanted = "clear in a file that has both decimal points and decimal commas"
            raise WrongCell(name, pc.index(is_unclear, True).as_py(), wanted)
        is_percent = pc.ends_with(cells, "%")
        bare = pc.utf8_rtrim(cells, "%")
        is_number = _match(bare, _NUMBER)
        if _count(is_number) == len(cells) - cells.null_count:
            numbers = bare.cast(pa.float64())
            return pc.if_else(is_percent, pc.divide(numbers, 100), numbers)
        is_figure = pc.or_(is_number, _match(bare, r"^[+-]?\d+(\.\d{3})*(,\d+)+(\.\d+)?$"))
        if must_be or name in self._numeric or _is_mostly(is_figure):
            wanted = "a number such as 1234.5"
            raise WrongCell(name, pc.index(is_number, False).as_py(), wanted)
        if _count(_match(cells, _WITH_A_UNIT)) == len(cells) - cells.null_count:
            self.with_units.setdefault(name, cells.drop_null()[0].as_py())
        return None


def trimmed(cells: Any) -> Any:
    """Null where there is no value."""
    cells = pc.utf8_trim(cells, ' \t\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}"')
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)


def are_phases(cells: Any, must_all_be: bool = True) -> bool:
    """Whether its words are such as `train` and `val`."""
    if not pa.types.is_string(cells.type):
        return False
    is_one = _match(trimmed(cells.unique()), _PHASE)
    return bool((pc.all if must_all_be else pc.any)(is_one).as_py())


def _cast(cells: Any) -> Any:
    if pa.types.is_boolean(cells.type):
        return None
    try:
        return cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _rewritten(cells: Any) -> Any:
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _decimal_marks(cells: Any) -> set[str]:
    """`1,234` and `1.234` show none, since each may be over a thousand."""
    marks = set()
    if _is_mostly(_match(cells, r"(?i)^([\d.,e%+-]|nan|inf)+$")):
        for mark, other in (",.", ".,"):
            has_it = _match(cells, rf"^[+-]?[\d{other}]*[{mark}]\d+([eE][+-]?\d+)?%?$")
            if _count(pc.and_not(has_it, _match(cells, _grouped(mark)))):
                marks.add(mark)
    return marks


def _grouped(mark: str, end: str = "%?") -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+{end}$"


def _match(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _count(flags: Any) -> int:
    return int(pc.sum(flags).as_py() or 0)


def _is_mostly(flags: Any) -> bool:
    return 2 * _count(flags) > int(len(flags) - flags.null_count)
