"""The attributes that a task declares as state."""

from collections.abc import Iterable, Mapping
from typing import Any

from zoo_trainer.errors import ZooError
from zoo_trainer.task import Task


def read_state(task: Task, names: Iterable[str]) -> dict[str, Any]:
    state = {}
    for name in names:
        if not hasattr(task, name):
            raise ZooError(f"{type(task).__name__} declares '{name}' as state. Set it in `__init__`.")
        value = getattr(task, name)
        state[name] = value.state_dict() if hasattr(value, "state_dict") else value
    return state


def write_state(task: Task, state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        if hasattr(holder := getattr(task, name, None), "load_state_dict"):
            holder.load_state_dict(value)  # type: ignore[union-attr]
        else:
            setattr(task, name, value)
