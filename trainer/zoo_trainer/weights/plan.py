"""Deciding, before anything is changed, what one source gives to each tensor of a task."""

from collections.abc import Collection

from torch import Tensor

from zoo_trainer.contract.task import Head, Task, heads_of
from zoo_trainer.contract.weights import Weights
from zoo_trainer.errors import ZooError, listing, suggest
from zoo_trainer.weights.first_conv import adapt_channels, differs_in_channels
from zoo_trainer.weights.heads import RowMap, source_names
from zoo_trainer.weights.names import below, common_prefix, inside, without_wrappers
from zoo_trainer.weights.prefixes import align
from zoo_trainer.weights.report import LoadReport
from zoo_trainer.weights.rules import LoadRules

_COUNTER = "num_batches_tracked"  # only BatchNorm without momentum reads it, and many files lack it


class Plan:
    """`values` holds the new value of each tensor that the source fills, by the task's own name for it."""

    def __init__(self, task: Task, weights: Weights, part: str, rules: LoadRules) -> None:
        self.task, self.weights, self.rules = task, weights, rules
        self.state = {n: t for n, t in task.state_dict(keep_vars=True).items() if isinstance(t, Tensor)}
        self.part = self._find_part(part)
        self.wanted = {
            name: tensor
            for name, tensor in self.state.items()
            if (not part or inside(name, self.part)) and not name.endswith(_COUNTER)
        }
        self.source = self._prepare_source()
        own_names = without_wrappers({name: name for name in self.state})
        self.target = {plain: self.wanted[name] for plain, name in own_names.items() if name in self.wanted}
        homes = [self.part] if part else ["", task.network]
        prefixes = without_wrappers(dict.fromkeys(f"{home}." if home else "" for home in homes))
        self.alignment = align(self.source, self.target, list(prefixes))
        cut, added = self.alignment.source, self.alignment.target
        # The source's name for each tensor that it has under the prefix, by the name that it would get.
        self._origins = {own_names.get(added + n, added + n): cut + n for n in below(cut, self.source)}

        self.report = LoadReport(weights.name, part, prefix="" if cut == added else cut)
        self.values: dict[str, Tensor] = {}
        self._taken_sizes: dict[str, int] = {}  # for heads of which only some rows are taken
        self._heads = heads_of(task)
        self._decide()

    def spellings(self, name: str) -> list[str]:
        """The names that a glob may use for one of the task's tensors."""
        short = (name.removeprefix(f"{home}.") for home in (self.task.network, self.part) if home)
        return [name, *short, self._origins.get(name, name)]

    def excuse(self, filled_by_others: Collection[str]) -> None:
        """Take from the missing tensors those that another load fills."""
        self._skip([name for name in self.report.missing if name in filled_by_others], "from another load")
        self.report.missing = [name for name in self.report.missing if name not in filled_by_others]

    def size(self, names: Collection[str]) -> int:
        return sum(self._taken_sizes.get(name, self.state[name].numel()) for name in names)

    def _full_name(self, module: str) -> str:
        known = any(inside(name, module) for name in self.state)
        return module if known or not self.task.network else f"{self.task.network}.{module}"

    def _find_part(self, part: str) -> str:
        if not part or any(inside(name, self._full_name(part)) for name in self.state):
            return part and self._full_name(part)
        parts = {name.removeprefix(f"{self.task.network}.").partition(".")[0] for name in self.state}
        hint = suggest(part, parts) or f" It has {listing(sorted(parts), 12)}."
        raise ZooError(f"The model has no part '{part}' with weights to load {self.weights.name} into.{hint}")

    def _prepare_source(self) -> dict[str, Tensor]:
        tensors = self.rules.renamed(without_wrappers(self.weights.tensors))
        prefix = common_prefix(tensors)
        adapted = self.task.adapt_weights(below(prefix, tensors), self.part)
        # The prefix goes back on, as it may be the model's own: a file may hold nothing but "generator.".
        return {prefix + name: tensor for name, tensor in adapted.items()}

    def _decide(self) -> None:
        report = self.report
        self._skip([n for n in self.wanted if not self.rules.allows(self.spellings(n))], "excluded by a rule")
        for module in map(self._full_name, self.task.training_only):
            names = [name for name in self.wanted if inside(name, module)]
            if len(names) < len(self.wanted) and not any(inside(name, module) for name in self._origins):
                self._skip(names, "only for training, and not in the source")
        undecided = [name for name in self.wanted if name not in report.skipped]
        for module, head in self._heads.items():
            if names := [name for name in undecided if inside(name, module)]:
                undecided = [name for name in undecided if name not in names]
                self._decide_head(module, head, names)
        for name in undecided:
            self._decide_tensor(name)

        tied = {id(self.state[name]) for name in self.values}  # some files hold tied weights only once
        report.loaded += [name for name in report.missing if id(self.state[name]) in tied]
        report.missing = [name for name in report.missing if id(self.state[name]) not in tied]
        filled = {*self.values, *report.loaded}
        report.untouched = [name for name in self.wanted if name not in filled]
        report.share = self.size(filled) / max(sum(tensor.numel() for tensor in self.wanted.values()), 1)
        self._list_unused()

    def _decide_tensor(self, name: str) -> None:
        if name not in self._origins:
            self.report.missing.append(name)
            return
        old, new = self._offered(name), self.state[name]
        if old.shape == new.shape:
            self.values[name] = old
            self.report.loaded.append(name)
        elif name == f"{self._full_name(self.task.first_conv)}.weight" and differs_in_channels(old, new):
            self.values[name] = adapt_channels(old, new.shape[1])
            self.report.adapted[name] = f"from {old.shape[1]} input channels to {new.shape[1]}"
        else:
            self.report.wrong_shape[name] = f"{list(old.shape)} in the source, {list(new.shape)} here"

    def _decide_head(self, module: str, head: Head, names: list[str]) -> None:
        report, vocabulary = self.report, head.vocabulary
        new_names = self.task.facts.get(vocabulary, [])
        old_names = source_names(self.weights.facts, vocabulary, new_names)
        offered = {name: self._offered(name) for name in names if name in self._origins}
        resized = [name for name, old in offered.items() if old.shape != self.state[name].shape]
        held = {id(self.state[name]) for name in self._origins if name in self.state}
        if not offered and all(id(self.state[name]) in held for name in names):
            report.loaded += names  # the file holds them once, under the name of a layer that is tied to this
        elif not offered:
            others = [origin for name, origin in self._origins.items() if inside(name, module)]
            instead = f", but {others[-1].rpartition('.')[0]}; load_rename can map it" if others else ""
            report.reset[module] = f"the source has no such layer{instead}"
        elif old_names is None and resized:
            report.reset[module] = f"the source was made for other {vocabulary}"
        elif old_names is None or list(old_names) == list(new_names):
            for name in names:
                self._decide_tensor(name)
            if old_names is None:
                report.notes.append(f"The source does not name its {vocabulary}: {module} keeps its order.")
            elif not resized and len(offered) == len(names):
                report.carried_rows[module] = list(range(len(self.state[names[-1]])))
        else:
            self._carry_rows(module, RowMap(head, old_names, new_names), names, offered)

    def _carry_rows(self, module: str, rows: RowMap, names: list[str], offered: dict[str, Tensor]) -> None:
        by_row = [name for name, old in offered.items() if rows.fits(old, self.state[name])]
        old_count, new_count, vocabulary = len(rows.old_names), len(rows.new_names), rows.head.vocabulary
        if not rows.shared or not by_row:
            self.report.reset[module] = f"{old_count:,} other {vocabulary} in the source, {new_count:,} here"
            return
        for name in names:
            if name in by_row:
                self.values[name] = rows.carry(offered[name], self.state[name])
                self._taken_sizes[name] = self.state[name][rows.new_rows].numel()
            else:
                self._decide_tensor(name)
        self.report.carried_rows[module] = rows.new_rows
        kept = f"{len(rows.shared):,} of {new_count:,} {vocabulary} carried over by name"
        self.report.adapted[module] = f"{kept}: {listing(rows.shared, 3)}"
        if fresh := new_count - len(rows.shared):
            self.report.reset[module] = f"the rows of {fresh:,} new {vocabulary}"

    def _list_unused(self) -> None:
        added = self.alignment.target
        parts = {name.partition(".")[0] for name in below(added, self.target)}
        names = {origin: name for name, origin in self._origins.items()}
        for origin in self.source:
            name = names.get(origin, "")
            if name in self.wanted or origin.endswith(_COUNTER):
                continue
            self.report.unused.append(origin)
            in_a_part = bool(name) and name.removeprefix(added).partition(".")[0] in parts
            in_reset_head = any(inside(name, module) for module in self.report.reset)
            if in_a_part and not in_reset_head and self.rules.allows(self.spellings(name)):
                self.report.surplus.append(origin)

    def _offered(self, name: str) -> Tensor:
        return self.source[self._origins[name]]

    def _skip(self, names: list[str], reason: str) -> None:
        self.report.skipped |= dict.fromkeys(names, reason)
