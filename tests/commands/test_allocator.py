"""The command keeps freed memory for the next step; importing zoo changes nothing."""

import os
import platform
import subprocess
import sys

import pytest

# Prints the pages that are faulted in when a large block is used for the second time.
PROBE = """
import atexit, resource, sys, zoo.cli

def probe():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        len(b"x" * (64 << 20))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

atexit.register(probe)
if sys.argv[1:]:
    zoo.cli.main()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc alone")
@pytest.mark.parametrize(
    ("arguments", "switch", "kept"), [(["-h"], "", True), (["-h"], "0", False), ([], "", False)]
)
def test_only_the_command_keeps_freed_memory(arguments, switch, kept):
    variables = os.environ | {"ZOO_KEEP_MEMORY": switch}
    output = subprocess.check_output([sys.executable, "-c", PROBE, *arguments], env=variables)
    assert (int(output.split()[-1]) < 16) == kept
