"""`predict`: the statements of each conjecture, the most useful first.

With `--json` a record has `input`, `rank`, `score` (the probability of being useful), and for a file
`conjecture`, `line` and `statement`.

Texts have no tokens, and a file for `predict` may lack them. A name that no binder binds is then a constant
if the model knows it or if it has no letter or digit, and else a free variable.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import zoo
from zoo_formulanet.graph import Graph, Pair, read_formula, rows_of
from zoo_formulanet.problems import Entry, files_in, read_problems
from zoo_formulanet.syntax import TURNSTILE, FormulaError

log = logging.getLogger("zoo")

Record = dict[str, Any]


def rank_all(items: Sequence[Any], job: zoo.Job) -> Iterator[Record]:
    """Each file's conjecture is its own. All texts are statements for the option `conjecture`."""
    ranker = _Ranker(job)
    texts = [item for item in items if isinstance(item, zoo.Text)]
    conjecture = ranker.stated_conjecture() if texts else None
    for item in items:
        if isinstance(item, Path):
            for path in _files(item):
                yield from ranker.of_file(path)
        elif not isinstance(item, zoo.Text):
            yield job.record(item, error="FormulaNet reads HolStep files, and formulas given as text.")
    yield from ranker.of_texts(conjecture, texts)


def _files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    ignored: list[str] = []
    if not (names := files_in(place, lambda reason, name: ignored.append(name))):
        raise zoo.ZooError(f"{place} holds no HolStep file. Check the path.")
    if ignored:
        log.info(f"{place}: ignoring {zoo.listing(ignored, 3)}.")
    return [place / name for name in names]


class _Ranker:
    def __init__(self, job: zoo.Job) -> None:
        self._job = job
        self._rows = rows_of(job.facts["symbols"])

    def stated_conjecture(self) -> Graph | None:
        if text := self._job.data_options.conjecture:
            return self._typed(text)
        if self._job.options.conditional:
            raise zoo.ZooError("--text gives statements. Add what they are for: --set 'conjecture=FORMULA'.")
        return None

    def of_texts(self, conjecture: Graph | None, texts: Sequence[zoo.Text]) -> Iterator[Record]:
        found: list[tuple[Any, Graph, Record]] = []
        for text in texts:
            try:
                found.append((text, self._typed(text), {}))
            except zoo.SampleError as error:
                yield self._job.record(text, error=str(error))
        yield from self._ranked(conjecture, found)

    def of_file(self, path: Path) -> Iterator[Record]:
        try:
            problems = [problem for problem in read_problems(path) if problem.statements]
            if not problems:
                raise zoo.ZooError(f"{path} has no statement to rank. Mark each with ?, + or -.")
            conjectures = [self._filed(problem.conjecture, path) for problem in problems]
        except zoo.ZooError as error:
            yield self._job.record(path, error=str(error))
            return
        for problem, conjecture in zip(problems, conjectures, strict=True):
            found = []
            for entry in problem.statements:
                fields = {"conjecture": problem.name, "line": entry.line, "statement": entry.text}
                try:
                    found.append((path, self._filed(entry, path), fields))
                except zoo.SampleError as error:
                    yield self._job.record(path, line=entry.line, error=str(error))
            yield from self._ranked(conjecture, found)

    def _filed(self, entry: Entry, path: Path) -> Graph:
        return entry.read(path, self._rows).numbered(self._rows)

    def _typed(self, text: str) -> Graph:
        try:
            formula = read_formula(text if TURNSTILE in text else f"{TURNSTILE} {text}", None, self._rows)
        except FormulaError as error:
            raise zoo.SampleError(f"Cannot read the formula '{text[:60]}': {error}.") from None
        return formula.numbered(self._rows)

    def _ranked(self, conjecture: Graph | None, found: list[tuple[Any, Graph, Record]]) -> Iterator[Record]:
        job, scores = self._job, list[float]()
        for start in range(0, len(found), job.batch_size):
            pairs = [Pair(conjecture, graph, None) for _, graph, _ in found[start : start + job.batch_size]]
            scores += map(float, job.run(pairs))
        for rank, index in enumerate(sorted(range(len(found)), key=lambda index: -scores[index]), 1):
            item, _, fields = found[index]
            yield job.record(item, rank=rank, score=scores[index], **fields)
