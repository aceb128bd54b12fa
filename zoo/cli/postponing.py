"""Putting off the costly imports that torch, torchvision and timm make for features which few commands use.

Only the import statements that are listed here change, and only inside the modules that make them. Nothing
stands in for a module in `sys.modules`, so all other code gets the libraries whole. A statement that a later
version words in another way is carried out as it is, which costs time and nothing else.
"""

import builtins
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from zoo.cli.import_hooks import around_import

# Answers an import statement, given its module and its names. None leaves it to Python.
Answer = Callable[[str, Sequence[str]], Any]

_COMPILER = "torch._dynamo"
_MAY_WAIT = ("torch.optim.", "timm.")  # the modules of the functions whose `disable` is put off
_when_compiler_is_imported: list[Callable[[], object]] = []


def postpone_imports() -> None:
    """For a process that zoo owns, before it imports torch."""
    for importer, answer in _ANSWERS.items():
        around_import(importer, functools.partial(_imports_answered, answer))
    around_import(_COMPILER, _disabling_afterwards)


@contextmanager
def _imports_answered(answer: Answer, module: ModuleType) -> Iterator[None]:
    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        found = None if level else answer(name, fromlist or ())
        return __import__(name, globals, locals, fromlist, level) if found is None else found

    # An import statement calls the `__import__` of its own module's builtins.
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": importing}
    yield


def _until_called(module: str, *functions: str) -> Answer:
    """For `from module import ...` of names that are only ever called."""

    def relay(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)

    def answer(asked: str, names: Sequence[str]) -> Any:
        fits = asked == module and names and set(names) <= set(functions)
        return SimpleNamespace(**{name: relay(name) for name in names}) if fits else None

    return answer


def _until_used(package: str) -> Answer:
    """For `import package`, which must still fail if that is not installed."""

    def answer(asked: str, names: Sequence[str]) -> Any:
        fits = asked == package and not names and package not in sys.modules
        return _Later(package) if fits and importlib.util.find_spec(package) else None

    return answer


def _until_compiling(asked: str, names: Sequence[str]) -> Any:
    """Some code imports the compiler only to keep out of its way. Nothing is compiled before that import."""
    return _TORCH if asked == _COMPILER and not names and _COMPILER not in sys.modules else None


def _disable_later(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`torch._dynamo.disable`, which takes effect once the compiler has been imported."""
    current = function

    def disable() -> Any:
        nonlocal current
        current = importlib.import_module(_COMPILER).disable(function, *args, **kwargs)
        return current

    if not (isinstance(function, FunctionType) and str(function.__module__).startswith(_MAY_WAIT)):
        return disable()
    _when_compiler_is_imported.append(disable)
    return functools.wraps(function)(lambda *given, **named: current(*given, **named))


@contextmanager
def _disabling_afterwards(_: ModuleType) -> Iterator[None]:
    yield
    while _when_compiler_is_imported:
        _when_compiler_is_imported.pop()()


class _Later:
    """A module that is imported for the first attribute which is not among the `known` ones."""

    def __init__(self, module: str, **known: Any) -> None:
        self.__module = module
        vars(self).update(known)

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__module), name)


_TORCH = _Later("torch", _dynamo=_Later(_COMPILER, disable=_disable_later, graph_break=lambda: None))
_ANSWERS: Mapping[str, Answer] = {  # by the module that imports
    "torch._compile": _until_compiling,
    "torch.compiler": _until_compiling,
    "torch.optim.optimizer": _until_compiling,
    "torchvision.ops.roi_align": _until_called(f"{_COMPILER}.utils", "is_compile_supported"),
    "timm.models._hub": _until_called("huggingface_hub", "HfApi", "hf_hub_download", "model_info"),
    "timm.utils.summary": _until_used("wandb"),
}
