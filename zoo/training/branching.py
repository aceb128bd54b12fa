"""A new run that goes on from one of another run's checkpoints."""

import shutil
from pathlib import Path

from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.files import read_metadata, write_errors
from zoo_trainer.storage.run_folder import RunFolder, step_of


def chosen_step(run: RunFolder, checkpoint: int | str | None) -> int:
    """`checkpoint` is a step or "best". By default it is the newest."""
    steps = run.saved_steps()
    if not steps:
        raise ZooError(f"{run.path} has no checkpoint. Start a new run from its weights, with --load.")
    word = str(read_metadata(run.model)["step"] if checkpoint == "best" else checkpoint)
    step = steps[-1] if checkpoint is None else int(word) if word.isdecimal() else step_of(Path(word))
    if step not in steps:
        raise ZooError(
            f"{run.path} has no checkpoint '{checkpoint}'. Choose best, or one of the steps "
            f"{listing(steps, 12)}. A run keeps more with --save-every and --set keep_checkpoints=N."
        )
    return step


def copy_run(source: RunFolder, step: int, target: RunFolder) -> None:
    """As much as a resume needs, with the history so far. The resume trims that, and writes the weights."""
    from zoo_trainer.storage.checkpoints import Checkpoints

    with write_errors(target.path):
        for file in filter(Path.exists, (source.config, source.split, source.metrics, source.sample_losses)):
            shutil.copyfile(file, target.path / file.name)
    Checkpoints(source.checkpoints).copy_to(Checkpoints(target.checkpoints), step)
