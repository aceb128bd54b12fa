"""Training in processes that are killed at random moments, inside saves too."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter

import toys

import zoo

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["torch", "torch._dynamo", "timm", "zoo.training.running", "zoo.inference.api"]
)


class _Fuse(zoo.Tracker):
    """Tells the killer when this launch has begun its work."""

    def __init__(self, line):
        self.line = line

    def on_start(self, run):
        self.line.send("started")


def _die_at_file_operation(number):
    """Saves are short, so timed kills alone would seldom land between two given system calls."""
    countdown = [number]

    def doomed(operation):
        def call(*arguments, **keywords):
            countdown[0] -= 1
            if not countdown[0]:
                os.kill(os.getpid(), signal.SIGKILL)
            return operation(*arguments, **keywords)

        return call

    for name in ("fsync", "rename", "replace", "rmdir"):
        setattr(os, name, doomed(getattr(os, name)))


def _launch(train, workers, operation, line):
    import torch

    torch.set_num_threads(1)
    if operation:
        _die_at_file_operation(operation)
    try:
        train(resume=True, workers=workers, trackers=[_Fuse(line)])
    except zoo.ZooError as error:
        line.send(error)


def run_once(train, workers=0, operation=0, seconds=None):
    """One launch's error or exit code. It is killed at its nth file operation, or after some seconds."""
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=_launch, args=(train, workers, operation, theirs))
    process.start()
    if seconds is not None:
        while process.is_alive() and not ours.poll(0.01):
            pass
        time.sleep(seconds)
        process.kill()
    process.join()
    while ours.poll():
        if isinstance(message := ours.recv(), zoo.ZooError):
            return str(message)
    return process.exitcode


def kill_repeatedly(train, folder, kills, longest_seconds, seed=0):
    """Kill `train` so many times before it has finished, then let it finish. Counts the kinds of kill."""
    chance, counts = random.Random(seed), Counter()
    while counts.total() < kills:
        workers, in_save = chance.randrange(3), chance.random() < 0.5
        if in_save:
            code = run_once(train, workers, operation=chance.randint(1, 50))
        else:
            code = run_once(train, workers, seconds=chance.uniform(0, longest_seconds))
        assert code == -signal.SIGKILL, f"launch {counts.total() + 1} ended with {code}; lengthen the run"
        assert not (folder / "summary.json").exists() or toys.summary(folder)["status"] != "finished"
        counts["inside a save" if in_save else "timed"] += 1
    assert run_once(train) == 0
    return counts
