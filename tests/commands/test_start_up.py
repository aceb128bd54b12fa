"""What the command leaves undone to start sooner, and that nobody can tell but by the clock."""

import json
import subprocess
import sys
import textwrap

import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from striped_images import write_classes

import zoo

SLOW = {"torch._dynamo", "sympy", "wandb", "huggingface_hub.hf_api", "scipy", "PIL.PdfImagePlugin"}
LISTS_MODULES = """
import atexit, json, sys, zoo.cli
atexit.register(lambda: print(json.dumps(list(sys.modules))))
zoo.cli.main()
"""
needs_recent_torch = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="what torch imports differs by version"
)


def command(*words):
    """The lines that it prints, and the modules that it imports."""
    output = subprocess.check_output([sys.executable, "-c", LISTS_MODULES, *map(str, words)], text=True)
    *lines, modules = output.splitlines()
    return lines, set(json.loads(modules))


def inside_the_command(code, **settings):
    """Run `code` where a plugin's would run."""
    body = textwrap.indent(textwrap.dedent(code), "    ")
    program = f"import sys, zoo.cli\ndef run(_):\n{body}\nzoo.cli.run = run\nzoo.cli.main()"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, **settings)


@needs_recent_torch
@pytest.mark.parametrize("net", ["resnet10t", "test_vit"])  # the first is large enough to store features
def test_fine_tuning_and_predicting_import_nothing_slow_and_give_the_records_of_python(tmp_path, net):
    data, run = write_classes(tmp_path / "data", ["red", "blue"], train=4, val=2), tmp_path / "run"
    save_file(timm.create_model(net).state_dict(), start := tmp_path / "start.safetensors")
    flags = ["--load", start, "--data", data, "--steps=2", "--set=image_size=32", "--device=cpu"]
    assert not command("finetune", f"timm/{net}", *flags, "--out", run)[1] & SLOW

    lines, modules = command("predict", run, data / "val", "--json", "--device=cpu")
    assert not modules & (SLOW | {"chardet"})
    assert list(map(json.loads, lines)) == zoo.predict(run, data / "val", device="cpu")


def test_the_command_trains_the_weights_of_python_on_several_devices(tmp_path):
    data = write_classes(tmp_path / "data", ["red", "blue"], train=4, val=2)
    options = {"steps": 2, "batch_size": 4, "image_size": 32, "devices": 2, "device": "cpu"}
    settings = [f"--set={name}={value}" for name, value in options.items()]
    command("train", "timm/test_resnet", "--data", data, *settings, "--out", tmp_path / "command")
    zoo.train("timm/test_resnet", data, out=tmp_path / "python", **options)
    found, expected = (load_file(tmp_path / run / "last.safetensors") for run in ("command", "python"))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_choosing_a_task_for_photos_imports_no_other_task_s_libraries(tmp_path):
    write_classes(tmp_path / "data", ["red", "blue"], train=2)
    code = """
        from zoo.config.arguments import Arguments
        from zoo.training.offers import choose_start
        choose_start(Arguments((), {"data": ["data"], "device": "cpu"}), None)
        assert not (found := {"scipy", "rasterio", "av", "cv2"} & sys.modules.keys()), found
    """
    result = inside_the_command(code, cwd=tmp_path)
    assert not result.returncode, result.stderr


@needs_recent_torch
def test_plugins_get_whole_libraries_and_a_compiler_that_leaves_out_what_it_should():
    code = """
        import gc, huggingface_hub, timm, torch, torchvision
        from timm.models import _hub
        print(len(timm.list_models()), len(torchvision.models.list_models()))
        assert gc.isenabled() and not gc.get_freeze_count()
        assert isinstance(_hub.HfApi(), huggingface_hub.HfApi)
        assert torch.ops.torchvision.nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), 0.5).tolist() == [0]
        torch.jit.script(torchvision.ops.roi_align)

        def eagerly(values):
            return values + torch.compiler.is_compiling()
        eagerly.__module__ = "timm.models.made_up"
        eagerly = timm.layers.disable_compiler(eagerly)
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([weight], 0.5)
        weight.sum().backward()
        optimizer.step()
        assert "torch._dynamo" not in sys.modules

        compiled = torch.compile(lambda values: 3 * eagerly(2 * values), backend="eager")
        assert compiled(torch.ones(1)).item() == 6
        torch.compile(optimizer.step, backend="eager")()
        assert weight.tolist() == [0, 0]
        assert sys.modules["torchvision.ops.roi_align"].is_compile_supported("cpu")
    """
    result = inside_the_command(code)
    assert not result.returncode, result.stderr
    assert result.stdout.split() == [str(len(timm.list_models())), str(len(torchvision.models.list_models()))]


def test_python_s_api_leaves_imports_alone():
    code = (
        "import sys; before = list(sys.meta_path); import zoo.cli; zoo.load; assert sys.meta_path == before"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
