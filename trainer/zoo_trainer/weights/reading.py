"""Reading another tool's weights file without running code from it."""

import argparse
import pickle
import re
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.torch_version import TorchVersion

from zoo_trainer.errors import ZooError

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
        # An open file, since torch.load would go by a path's suffix.
        with (
            path.open("rb") as file,
            warnings.catch_warnings(),
            torch.serialization.safe_globals(_plain_data()),
        ):
            warnings.simplefilter("ignore")
            return torch.load(file, map_location="cpu", weights_only=not trust_pickle)
    except (ImportError, AttributeError) as error:
        raise ZooError(
            f"{path} needs code that is not installed here ({error}). "
            "Save its `state_dict()` where that code is, and load that file."
        ) from error
    except pickle.UnpicklingError as error:
        if trust_pickle:
            raise _damaged(path, error) from error
        culprit = re.search(r"GLOBAL ([\w.]+)", str(error))
        held = f"the pickled object {culprit[1]}" if culprit else "pickled objects other than tensors"
        raise ZooError(f"{path} holds {held}, and unpickling can run any code. {_TRUST}") from error
    except Exception as error:  # a broken pickle can raise anything
        raise _damaged(path, error) from error


def _plain_data() -> list[Any]:
    """Types that training scripts leave in checkpoints: their arguments, versions, and scores from numpy."""
    makers = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.empty(0).__reduce__()[0]}
    return [
        argparse.Namespace,
        TorchVersion,
        *((PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
        *((makers[name], f"numpy.{core}.multiarray.{name}") for name in makers for core in ("core", "_core")),
        np.ndarray,
        np.dtype,
        *(type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"),  # numbers and text, never objects
    ]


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
