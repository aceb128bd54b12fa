"""Where a step's time goes: by phase, by operator, and as a trace to look at."""

import logging
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch

from zoo_trainer.optimizing.engine import Engine
from zoo_trainer.storage.files import write_errors

log = logging.getLogger("zoo")

Timed = Callable[[int], AbstractContextManager[None]]  # gives the context for a step

_WARM_UP, _STEPS, _OPERATORS = 2, 10, 10


class Profile:
    """Times a few steps early in a launch. They are slower, since each phase waits for the device."""

    def __init__(self, engine: Engine, device: torch.device, steps: range, trace: Path) -> None:
        """`steps` are those of the launch, counted from 0."""
        self._engine, self._device, self._trace = engine, device, trace
        self._steps = steps[min(_WARM_UP, len(steps) - 1) :][:_STEPS]
        self._timed = 0
        self._phases: dict[str, float] = defaultdict(float)
        self._operators: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])  # seconds, calls

    def __enter__(self) -> Timed:
        return lambda step: self._time(step) if step in self._steps else nullcontext()

    def __exit__(self, *_: object) -> None:
        self._report()  # of a run that stops early

    @contextmanager
    def _time(self, step: int) -> Iterator[None]:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints lines of its own at every start
        activities = [torch.profiler.ProfilerActivity.CPU]
        if self._device.type == "cuda":
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        silent, self._engine.mark = self._engine.mark, self._mark
        try:
            with torch.profiler.profile(activities=activities) as profiler:
                self._since = self._now()
                yield
                self._mark("logging")
        finally:
            self._engine.mark = silent
        for event in profiler.key_averages():
            if event.key.startswith(("aten::", "torchvision::")):
                on_gpu = self._device.type == "cuda"
                entry = self._operators[event.key.removeprefix("aten::")]
                entry[0] += (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1e6
                entry[1] += event.count
        if not self._timed:
            with write_errors(self._trace):
                profiler.export_chrome_trace(str(self._trace))
        self._timed += 1
        if step == self._steps[-1]:
            self._report()

    def _report(self) -> None:
        """Says what was timed so far, once."""
        steps, self._timed = self._timed, 0
        if not steps:
            return
        whole = sum(self._phases.values())

        def line(name: str, seconds: float) -> str:
            return f"  {name:<32.32} {seconds / steps * 1e3:9.2f} ms {seconds / whole:5.0%}"

        slowest = sorted(self._operators.items(), key=lambda item: -item[1][0])[:_OPERATORS]
        lines = [
            f"A step takes {whole / steps * 1e3:,.2f} ms under the profiler (the mean of {steps}):",
            *(line(name, seconds) for name, seconds in self._phases.items()),
            "Its slowest operators:",
            *(f"{line(name, seconds)}  x{calls / steps:.0f}" for name, (seconds, calls) in slowest),
            f"{self._trace} holds one step, for Perfetto or chrome://tracing.",
        ]
        log.info("\n".join(lines))

    def _mark(self, phase: str) -> None:
        now = self._now()
        self._phases[phase] += now - self._since
        self._since = now

    def _now(self) -> float:
        if self._device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()
