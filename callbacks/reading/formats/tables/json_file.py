"""Has Arrow parse JSON Lines, or a list of rows, into a flat table."""

import codecs
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from . import names

_TEXT = rb'"(?:[^"\\\n]|\\.)*"'
_TEXT_OR_LIST = re.compile(rb'(%b)|\[(?:[^\[\]"\n]|%b)*\]' % (_TEXT, _TEXT))
_COMMENT = re.compile(rb"(?m)^[ \t]*(#|//|```).*")
_A_ROW = re.compile(rb"(?m)^[ \t]*\{.*\}[ \t\r]*$")
_NAME = re.compile(rb'"([\w /-]+)"\s*:\s*"?-?\d')
# JSON has no NaN, so many writers put a word among the numbers. Arrow wants one type a field.
_WORD = re.compile(rb'(?i)":\s*"(nan|-?inf|n/a|na|)(?:inity)?"')
_WORDS = {b"nan": b"NaN", b"inf": b"Inf", b"-inf": b"-Inf"}
_A_HISTORY = re.compile(rb"\s*\{\s*%b\s*:\s*\[\s*[-\dNI]" % _TEXT)
_LOSSES = re.compile(rb'(?i)loss(es)?"\s*:\s*\[\s*[-\dN]')
_CHART_COLUMNS = ("Wall time", "Step", "Value")


def is_json(head: bytes) -> bool:
    return bool(re.match(rb'\s*(\{\s*["}]|\[\s*[\[{])', _bare(head)))


def is_a_list(head: bytes) -> bool:
    return _bare(head).lstrip().startswith(b"[")


def rows_in(head: bytes) -> int:
    return len(_A_ROW.findall(_bare(head)))


def names_in(head: bytes) -> list[str]:
    """Of the fields that hold numbers. It is enough to tell a log by, and parses nothing."""
    return [name.decode() for name in dict.fromkeys(_NAME.findall(head))]


def table_of(lines: bytes) -> Any:
    """A last line that is cut off is left out."""
    whole, _, last = (lines := _bare(lines)).rpartition(b"\n")
    if last.count(b"{") != last.count(b"}"):
        lines = whole
    # A list is no scalar, and Arrow refuses one of mixed types, as Ray Tune's settings have.
    while b"[" in lines and (fewer := _TEXT_OR_LIST.sub(lambda m: m[1] or b"null", lines)) != lines:
        lines = fewer
    return _flat(_parsed(lines)) if lines.strip() else pa.table({})


def table_of_list(content: bytes) -> Any:
    """Its rows are objects, or the three numbers of a chart from TensorBoard's page."""
    rows = _parsed(b'{"rows":%b}' % _bare(content))["rows"].combine_chunks().flatten()
    if pa.types.is_struct(rows.type):
        return _flat(pa.Table.from_batches([pa.RecordBatch.from_struct_array(rows)]))
    return pa.table({name: pc.list_element(rows, at) for at, name in enumerate(_CHART_COLUMNS)})


def is_a_history(head: bytes) -> bool:
    """One object with a list for each key, as Keras's `history.history` is."""
    return bool(_A_HISTORY.match(_bare(head)) and _LOSSES.search(head)) and rows_in(head) < 2


def table_of_history(content: bytes) -> Any:
    whole = _parsed(_bare(content))
    lists = {
        name: column.combine_chunks().flatten()
        for name, column in zip(whole.column_names, whole.columns, strict=True)
        if pa.types.is_list(column.type) and len(column[0])
    }
    if len(lengths := set(map(len, lists.values()))) != 1:
        raise ValueError("its lists differ in length, so the epoch of a value is not known")
    counted = {} if names.axes_among(list(lists)) else {"epoch": range(lengths.pop())}
    return pa.table(lists | counted)


def _bare(content: bytes) -> bytes:
    content = content.removeprefix(codecs.BOM_UTF8)
    has_marks = any(mark in content for mark in (b"#", b"//", b"```"))
    return _COMMENT.sub(b"", content) if has_marks else content


def _parsed(content: bytes) -> Any:
    content = _WORD.sub(lambda word: b'":' + _WORDS.get(word[1].lower(), b"null"), content)
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    return pyarrow.json.read_json(pa.BufferReader(content), options)


def _flat(table: Any) -> Any:
    columns, left = {}, list(zip(table.column_names, table.columns, strict=True))[::-1]
    while left:
        name, column = left.pop()
        if pa.types.is_struct(column.type):
            inner = (f"{name}/{field.name}" for field in column.type)
            left += list(zip(inner, column.flatten(), strict=True))[::-1]
        else:
            columns[name] = column
    return pa.table(columns)
