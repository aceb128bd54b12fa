"""Running code just before and after the import of a named module, in a process that zoo owns."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

Hook = Callable[[ModuleType], AbstractContextManager[object]]

_hooks: dict[str, list[Hook]] = {}


def around_import(name: str, hook: Hook) -> None:
    """`hook` is entered with the module still empty. One that has no source file of its own gets no hook."""
    if not _hooks:
        # Just before the finder that it borrows from, so that other tools' finders keep their precedence.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    _hooks.setdefault(name, []).append(hook)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _hooks else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with ExitStack() as entered:
            for hook in _hooks[self.name]:
                entered.enter_context(hook(module))
            super().exec_module(module)
