"""Tables and line files, read as people and spreadsheets save them."""

from zoo.tables.reading import (
    SUFFIXES,
    Row,
    Table,
    column_key,
    parse_flag,
    read_lines,
    read_table,
    whole_number,
)
from zoo.tables.writing import write_table

__all__ = [
    "SUFFIXES",
    "Row",
    "Table",
    "column_key",
    "parse_flag",
    "read_lines",
    "read_table",
    "whole_number",
    "write_table",
]
