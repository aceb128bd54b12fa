"""Kill a classifier and a GAN many times, resume each time, and compare with unbroken runs.

python benchmarks/kills.py [KILLS]

About half of the kills come at a random time, and half at a random file operation inside a save. Each resume
has 0 to 2 workers. Weights, optimizer state and every logged number are compared.
"""

import functools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from killing import kill_repeatedly, run_once
from toys import CLASSIFIER, GAN, assert_same_run, blobs

import zoo


def main(kills: int) -> None:
    for model in (CLASSIFIER, GAN):
        with tempfile.TemporaryDirectory() as scratch:
            unbroken, killed = Path(scratch, "unbroken"), Path(scratch, "killed")
            train = functools.partial(zoo.train, model, blobs(), steps=12 * kills, save_every=3)
            assert run_once(functools.partial(train, out=unbroken)) == 0
            counts = kill_repeatedly(functools.partial(train, out=killed), killed, kills, longest_seconds=0.1)
            assert_same_run(killed, unbroken)
            resumes = [
                line.split()[-1]
                for line in (killed / "log.txt").read_text().splitlines()
                if "resumes" in line
            ]
            print(
                f"{model.name}: bit-identical after {dict(counts)}; {len(set(resumes))} distinct resume steps"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
