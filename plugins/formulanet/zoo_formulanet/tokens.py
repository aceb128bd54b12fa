"""What each name of a formula means, asked in prefix order: from its `T` line, or without one."""

import re
from collections.abc import Container

from zoo_formulanet.syntax import FormulaError

# None is a constant, a number the depth of a variable's binder, and a string the id of a free variable.
Meaning = None | int | str

_APPLICATION_MARKS = ("*", "part")  # the formula's brackets say the same
_VARIABLE = re.compile(r"[\w'%$]+")
_LONGEST_NUMBER = 12
_OWN_TOKENS = {"!": ["!"], "\\": ["/"]}  # any other binder is a constant applied to an abstraction


class _Scope:
    """The binders around a place in the formula."""

    def __init__(self) -> None:
        self._names: list[str] = []
        # For each name, its binders from the outside in: (distinct names bound further out, depth).
        self._binders: dict[str, list[tuple[int, int]]] = {}

    def bind(self, binder: str, name: str) -> None:
        place = len(self._binders), len(self._names)
        self._binders.setdefault(name, []).append(place)
        self._names.append(name)

    def unbind(self) -> None:
        name = self._names.pop()
        self._binders[name].pop()
        if not self._binders[name]:
            del self._binders[name]


class Tokens(_Scope):
    """Checks every token against the formula. Only tokens tell apart namesakes of different types."""

    def __init__(self, line: str) -> None:
        super().__init__()
        self._left = [token for token in reversed(line.split()) if token not in _APPLICATION_MARKS]
        self._free: dict[str, str] = {}

    def leave_free(self, name: str) -> None:
        """The tokens already say so."""

    def leading_for_alls(self) -> int:
        return next((count for count, token in enumerate(reversed(self._left)) if token != "!"), 0)

    def assume(self) -> None:
        self._expect("c==>", "an assumption")

    def bind(self, binder: str, name: str) -> None:
        for token in _OWN_TOKENS.get(binder) or [f"c{binder}", "/"]:
            self._expect(token, f"`{binder}{name}.`")
        super().bind(binder, name)

    def resolve(self, name: str, infix: bool) -> Meaning:
        token = self._left.pop() if self._left else ""
        if token == "c" + name:
            return None
        if len(token) < _LONGEST_NUMBER and token[1:].isdecimal():
            if token[0] == "f" and self._free.setdefault(token, name) == name:
                return token
            # A binder's number counts the distinct variables further out. That is less than its depth where
            # one hides another, so two binders may share a number, and the name must decide first.
            for least, depth in reversed(self._binders.get(name, ())):
                if token[0] == "b" and least <= int(token[1:]) <= depth:
                    return depth
        raise _mismatch(token, f"`{name}`")

    def finish(self) -> None:
        if self._left:
            raise _mismatch(self._left[-1], "ended")

    def _expect(self, wanted: str, part: str) -> None:
        if (token := self._left.pop() if self._left else "") != wanted:
            raise _mismatch(token, part)


def _mismatch(token: str, part: str) -> FormulaError:
    found = f"has `{token[:40]}`" if token else "ends"
    return FormulaError(f"the `T` line {found} where the formula has {part[:40]}")


class Guess(_Scope):
    """Reads names as HOL does: by the nearest binder, else as a known constant, else as a free variable."""

    def __init__(self, constants: Container[str]) -> None:
        super().__init__()
        self._constants = constants
        self._free: set[str] = set()

    def leave_free(self, name: str) -> None:
        self._free.add(name)

    def leading_for_alls(self) -> int:
        return 0

    def assume(self) -> None:
        """There is no token to skip."""

    def resolve(self, name: str, infix: bool) -> Meaning:
        binders, wordy = self._binders.get(name), any(map(str.isalnum, name))
        declared = binders or name in self._free
        # An operator that the model has never seen is still no variable.
        if not declared and (name in self._constants or not wordy):
            return None
        # HOL's usual short forms, such as `(gcd m n)`, `(!x. P x)` and `~p`, would pass for variables.
        if (infix and wordy) or not (declared or _VARIABLE.fullmatch(name)):
            raise FormulaError(
                f"`{name[:40]}` is no {'infix operator' if infix else 'constant'} that the model knows. "
                "Bracket and space every part, as in `((f x) y)`, `(!x. (P x))` and `(~ p)`"
            )
        return binders[-1][1] if binders else name

    def finish(self) -> None:
        """There is no token to be left over."""
