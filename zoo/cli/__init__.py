"""The `zoo` command. It only parses and prints, and imports torch no sooner than a command needs it."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from zoo.base.allocator import keep_freed_memory
from zoo.catalog.model_files import NotImported
from zoo.cli import console
from zoo.cli.collecting import pause_collections_in_imports
from zoo.cli.postponing import postpone_imports
from zoo_trainer.errors import Interrupted, ZooError

_SIGNAL_BASE = 128  # shells report an end by signal N as 128 + N
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # at Python's 700, collecting slows large imports
_SIGPIPE = 13  # Windows has no name for it


def main() -> NoReturn:
    """Run the command as a process of its own."""
    if request := os.environ.get("_ZOO_COMPLETE"):
        from zoo.cli.completion import answer_shell
        from zoo.cli.root import root

        sys.exit(answer_shell(root, request))
    keep_freed_memory()
    postpone_imports()
    pause_collections_in_imports()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    logging.getLogger("zoo").propagate = False  # a library that sets up logging would repeat each message
    code = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # or Python would search all of torch for garbage on its way out
    sys.exit(code)


def run(argv: Sequence[str]) -> int:
    """Run the command in this process, and return its exit code."""
    from zoo.cli.root import root

    try:
        with console.messages_shown(), root.make_context("zoo", list(argv)) as context:
            root.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except Interrupted as stop:
        console.message(str(stop))
        return _SIGNAL_BASE + stop.signal_number
    except (KeyboardInterrupt, click.Abort):
        console.message("Interrupted.")
        return _SIGNAL_BASE + signal.SIGINT
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        return _SIGNAL_BASE + _SIGPIPE
    except (ZooError, OSError) as error:
        if os.environ.get("ZOO_TRACEBACK") == "1":
            raise
        console.error(error.with_command(argv) if isinstance(error, NotImported) else str(error))
        return 1
    return 0
