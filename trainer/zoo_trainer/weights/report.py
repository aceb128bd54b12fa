"""What a load did with every tensor.

A missing tensor or a wrong shape stops the run. An unused one does only inside a top-level part that the
model has: an extra block of `layer1` does, and a classifier's `fc` offered to a backbone does not. A head
that is reset stops only `eval` and `predict`. A load of under a tenth of what should load is refused even
with `load_strict=false`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from zoo_trainer.errors import listing


@dataclass
class LoadReport:
    """Tensors go by the model's names, but for `unused`, which has the source's."""

    source: str
    part: str = ""
    prefix: str = ""  # what was cut from the source's names
    share: float = 0.0  # of the values in the model, or in the part, that came from the source
    loaded: list[str] = field(default_factory=list)
    adapted: dict[str, str] = field(default_factory=dict)  # a layer's name, and what was done to it
    reset: dict[str, str] = field(default_factory=dict)  # a head's name, and why it starts afresh
    skipped: dict[str, str] = field(default_factory=dict)  # a tensor's name, and why it may be left out
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    surplus: list[str] = field(default_factory=list)  # those of `unused` inside a part that the model has
    wrong_shape: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    carried_rows: dict[str, list[int]] = field(default_factory=dict)  # by head: the rows matched by name
    untouched: list[str] = field(default_factory=list)  # every tensor that is left as initialised

    @property
    def fits(self) -> bool:
        return not (self.missing or self.surplus or self.wrong_shape)

    def table(self) -> str:
        whole = self.part or "the model"
        cut = f", prefix '{self.prefix}' cut" if self.prefix else ""
        rows = [
            ("loaded", len(self.loaded), f"{self.share:.1%} of {whole}'s parameters{cut}"),
            ("adapted", len(self.adapted), _explained(self.adapted)),
            ("reset on purpose", len(self.reset), _explained(self.reset)),
            *(("skipped", len(names), f"{_modules(names)}: {why}") for why, names in self._skips().items()),
            ("missing", len(self.missing), _modules(self.missing)),
            ("unused", len(self.unused), _modules(self.unused)),
            ("wrong shape", len(self.wrong_shape), _explained(self.wrong_shape, limit=2)),
        ]
        lines = [
            f"  {what:<17}{count:>5,}  {detail}" for what, count, detail in rows if count or what != "adapted"
        ]
        title = f"Weights of {self.source}" + (f" into {self.part}" if self.part else "")
        return "\n".join([title, *(line.rstrip() for line in lines), *(f"  {note}" for note in self.notes)])

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "part": self.part,
            "prefix": self.prefix,
            "share": self.share,
            "loaded": len(self.loaded),
            "adapted": self.adapted,
            "reset": self.reset,
            "carried_rows": {head: len(rows) for head, rows in self.carried_rows.items()},
            "skipped": self._skips(),
            "missing": self.missing,
            "unused": self.unused,
            "wrong_shape": self.wrong_shape,
            "notes": self.notes,
        }

    def _skips(self) -> dict[str, list[str]]:
        by_reason: dict[str, list[str]] = {}
        for name, why in self.skipped.items():
            by_reason.setdefault(why, []).append(name)
        return by_reason


def _explained(reasons: dict[str, str], limit: int = 4) -> str:
    return listing((f"{name} ({why})" for name, why in reasons.items()), limit)


def _modules(names: Iterable[str]) -> str:
    """The tensors themselves if they are few, else the modules that hold them."""
    shown = list(names)
    while len(shown) > 4 and (depth := max(name.count(".") for name in shown)) > 1:
        shown = list(dict.fromkeys(".".join(name.split(".")[:depth]) for name in shown))
    return listing(shown, 4)
