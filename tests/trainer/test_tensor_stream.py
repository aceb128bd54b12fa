"""Our writer of safetensors, against the library's own."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load, save

from zoo import ZooError
from zoo_trainer.storage.files import save_tensors
from zoo_trainer.storage.tensor_stream import chunks

TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


def test_every_type_shape_and_layout_reads_back_as_the_librarys_own_file_does():
    base = torch.arange(120).view(2, 3, 4, 5) % 7
    shapes = {
        "plain": lambda t: t,
        "channels-last": lambda t: t.contiguous(memory_format=torch.channels_last),
        "strided": lambda t: t[1, :, ::2, 1],
        "expanded": lambda t: t[0, 0, 0].expand(3, 5),
        "scalar": lambda t: t[0, 0, 0, 1],
        "one of a column": lambda t: t[:1, 0, 0, 1],
        "empty": lambda t: t[:0],
    }
    tensors = {
        f"{kind}/{name} é": shape(base.to(getattr(torch, kind)))
        for kind in TYPES
        for name, shape in shapes.items()
    }
    theirs = save({name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()})
    torch.testing.assert_close(load(b"".join(chunks(tensors, {}))), load(theirs), rtol=0, atol=0)


def test_metadata_keeps_any_text(tmp_path):
    text = 'a "rosé" \\ 🌹\n'
    save_tensors(tmp_path / "file", {}, {"name": text})
    with safe_open(tmp_path / "file", "pt") as file:
        assert file.metadata()["name"] == text


def test_a_tensor_that_the_format_lacks_is_named_and_leaves_no_file(tmp_path):
    with pytest.raises(ZooError, match="Cannot store table"):
        save_tensors(tmp_path / "file", {"table": torch.eye(2).to_sparse()}, {})
    assert not list(tmp_path.iterdir())
