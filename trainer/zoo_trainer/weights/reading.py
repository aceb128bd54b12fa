"""Reading another tool's weights file without running code from it."""

import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from zoo_trainer.errors import ZooError, listing
from zoo_trainer.weights import pickles
from zoo_trainer.weights.unwrapping import holds_weights

log = logging.getLogger("zoo")

_TRUST = "If you trust its author, add --set trust_pickle=true."
# The first bytes of files that people mistake for weights.
_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull` to get the file itself.",
    b"<": "it is a web page. Use the link that downloads the file itself.",
    b"\x89HDF": "it is an HDF5 file, as Keras and nnabla write. Convert it to a PyTorch state dict first.",
    b"\xff\xd8\xff": "it is a JPEG image.",
    b"\x89PNG": "it is a PNG image.",
}


def read_file(path: Path, trust_pickle: bool = False) -> Any:
    """The object in a safetensors or `torch.save` file. The content decides which, not the suffix."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error.strerror}.") from error
    if start[8:9] == b"{" and start[4:8] == bytes(4):  # the header's length, then JSON
        return _read_safetensors(path)
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return _unpickle(path, trust_pickle)
    known = (why for magic, why in _IMPOSTORS.items() if start.lstrip().startswith(magic))
    cause = next(known, "it is neither safetensors nor from torch.save.") if start else "it is empty."
    raise ZooError(f"{path} is not a weights file: {cause}")


def _read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from error


def _unpickle(path: Path, trust_pickle: bool) -> Any:
    if not trust_pickle and _is_torchscript(path):
        raise ZooError(f"{path} is a TorchScript program, which holds code as well as weights. {_TRUST}")
    try:
        return pickles.load(path, trusted=trust_pickle)
    except (ImportError, AttributeError) as error:
        refusal = (
            f"{path} needs code that is not installed here ({error}). "
            "Save its `state_dict()` where that code is, and load that file."
        )
    except pickle.UnpicklingError as error:
        if trust_pickle:
            raise _damaged(path, error) from error
        culprit = pickles.refused_name(error)
        held = f"the pickled object {culprit}" if culprit else "pickled objects other than tensors"
        refusal = f"{path} holds {held}, and unpickling can run any code. {_TRUST}"
    except Exception as error:  # a broken pickle can raise anything
        raise _damaged(path, error) from error
    try:
        checkpoint, left_out = pickles.load_without_objects(path)
    except Exception as error:
        raise ZooError(refusal) from error
    if not holds_weights(checkpoint):  # they are inside one of the objects, such as a whole net
        raise ZooError(refusal)
    log.info(f"{path} also holds pickled objects, which were left out and not run: {listing(left_out, 3)}.")
    return checkpoint


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _damaged(path: Path, error: Exception) -> ZooError:
    detail = str(error).strip().partition("\n")[0].partition(". ")[0][:160] or type(error).__name__
    return ZooError(
        f"{path} is damaged, cut short or not a weights file ({detail}). Download or copy it again."
    )
