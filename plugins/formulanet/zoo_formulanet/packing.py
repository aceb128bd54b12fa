"""Parsing a data set once, into the flat arrays that `store` maps."""

import json
import logging
import multiprocessing
import os
import sys
import time
import zlib
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

import zoo
from zoo_formulanet.graph import RESERVED, Formula
from zoo_formulanet.problems import LABELS, Entry, read_problems

log = logging.getLogger("zoo")

# Each is a file of int32. The first three are the columns of `Graph`, for all graphs in a row.
ARRAYS = ("symbols", "degrees", "targets", "sizes", "examples")
SIZE = np.dtype([("nodes", "i4"), ("edges", "i4")])
# `conjecture` and `statement` number graphs; `group` is equal for equal conjectures.
EXAMPLE = np.dtype(
    [(name, "i4") for name in ("file", "line", "label", "conjecture", "statement", "stamp", "group")]
)
MALFORMED = -1  # in place of a statement's graph, if it or its conjecture does not parse

_FILES_PER_PROCESS = 50  # fewer do not pay for starting one
_SECONDS_BETWEEN_REPORTS = 20


@dataclass
class _Parsed:
    """One file, with symbols and graphs numbered on their own."""

    arrays: dict[str, array] = field(default_factory=lambda: {name: array("i") for name in ARRAYS})
    symbols: dict[str, int] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)  # by line
    unlabelled: list[int] = field(default_factory=list)

    def add(self, formula: Formula) -> int:
        arrays, rows = self.arrays, self.symbols
        degrees = [len(children) for children in formula.children]
        arrays["symbols"].extend([rows.setdefault(symbol, len(rows)) for symbol in formula.symbols])
        arrays["degrees"].extend(degrees)
        arrays["targets"].extend(chain.from_iterable(formula.children))
        arrays["sizes"].extend((len(degrees), sum(degrees)))
        return len(arrays["sizes"]) // 2 - 1


def _checksum(entry: Entry, start: int = 0) -> int:
    return zlib.crc32(f"{entry.text}\n{entry.tokens}".encode("utf-8", "surrogatepass"), start) >> 1


def _parse(path: Path) -> _Parsed:
    parsed = _Parsed()
    for problem in read_problems(path):
        group, fault = _checksum(problem.conjecture), ""
        try:
            conjecture = parsed.add(problem.conjecture.read(path))
        except zoo.SampleError as error:
            conjecture, fault = MALFORMED, str(error)
        for entry in problem.statements:
            if (label := LABELS[entry.marker]) is None:
                parsed.unlabelled.append(entry.line)
                continue
            try:
                if fault:
                    raise zoo.SampleError(fault)
                statement = parsed.add(entry.read(path))
            except zoo.SampleError as error:
                statement, parsed.errors[entry.line] = MALFORMED, str(error)
            row = 0, entry.line, label, conjecture, statement, _checksum(entry, group), group
            parsed.arrays["examples"].extend(row)
    return parsed


def _parse_all(paths: Sequence[Path]) -> Iterator[_Parsed]:
    # Only a fork starts without running the caller's script again.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    processes = min(len(os.sched_getaffinity(0)), len(paths) // _FILES_PER_PROCESS) if forks else 0
    if processes < 2:
        yield from map(_parse, paths)
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        yield from pool.map(_parse, paths, chunksize=4)


def pack(paths: Sequence[Path], training: Sequence[bool], folder: Path) -> None:
    """Write the arrays a file at a time, so that memory does not grow with the data, and then index.json."""
    rows = {symbol: row for row, symbol in enumerate(RESERVED)}
    vocabulary: set[str] = set()
    errors: list[tuple[int, int, str]] = []
    unlabelled: list[tuple[int, int]] = []
    graphs, count, reported = 0, 0, time.monotonic()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in ARRAYS}
        for number, parsed in enumerate(_parse_all(paths)):
            arrays = {name: np.array(values, np.int32) for name, values in parsed.arrays.items()}
            shared = np.array([rows.setdefault(symbol, len(rows)) for symbol in parsed.symbols], np.int32)
            arrays["symbols"] = shared[arrays["symbols"]]
            examples = arrays["examples"].view(EXAMPLE)
            examples["file"] = number
            examples["conjecture"] += graphs
            examples["statement"][examples["statement"] != MALFORMED] += graphs
            graphs, count = graphs + len(arrays["sizes"]) // 2, count + len(examples)
            for name, values in arrays.items():
                files[name].write(values.tobytes())
            vocabulary.update(parsed.symbols if training[number] else ())
            errors += [(number, line, message) for line, message in parsed.errors.items()]
            unlabelled += [(number, line) for line in parsed.unlabelled]
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                log.info(f"Parsed {number + 1:,} of {len(paths):,} files. Later runs use the cached graphs.")
                reported = time.monotonic()
    index = {
        "symbols": list(rows),
        "vocabulary": sorted(vocabulary - set(RESERVED)),
        "examples": count,
        "errors": errors,
        "unlabelled": unlabelled,
    }
    (folder / "index.json").write_text(json.dumps(index))
