"""Shell completion, through bash itself and through the protocol that zsh and fish use."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fake_packages import site as site
from toy_plugin import add_toy

from zoo.cli.completion import answer_shell
from zoo.cli.root import root


@pytest.fixture(autouse=True)
def toy(site):
    add_toy(site)
    site.add_model("broken", "toxic", before="raise SystemExit")


@pytest.fixture
def complete(capsys, monkeypatch):
    def complete(line):
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(len(line.split(" ")) - 1))
        capsys.readouterr()
        answer_shell(root, "zsh_complete")
        return capsys.readouterr().out.splitlines()[1::3]

    return complete


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("zoo fine", ["finetune"]),
        ("zoo train to", ["toy"]),
        ("zoo train tim", ["timm/"]),
        ("zoo data check resnet1", ["resnet18", "resnet101", "resnet152"]),
        ("zoo train toy --recipe ", ["quick", "paper"]),
        ("zoo train toy --epochs 2 --set wi", ["width="]),
        ("zoo train toy --set width=2 --set mood=", ["mood=calm", "mood=wild"]),
        ("zoo train timm/vit_tiny --set image_siz", ["image_size="]),
        ("zoo finetune --set nesterov=t", ["nesterov=true"]),
        ("zoo train toxic --recipe ", []),
    ],
)
def test_models_recipes_and_options_complete(complete, line, offers):
    assert complete(line) == offers


def test_a_run_completes_beside_models_and_offers_its_models_options(complete, cli):
    cli("train", "toy", "--steps", 1, "--out", "today")
    assert complete("zoo eval to") == ["toy", "today/"]
    assert complete("zoo resume today --set wi") == complete("zoo eval today --set wi") == ["width="]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["train", "toy", "--set", "wi"], ["no space", "width="]),
        (["train", "toy", "--set", "mood", "="], ["calm", "wild"]),
        (["train", "toy", "--set", "width", "=", "2", "--set", "mood", "=", "w"], ["wild"]),
    ],
)
def test_bash_which_splits_words_at_equals_signs(words, offers):
    script = f"""
        eval "$(_ZOO_COMPLETE=bash_source zoo)"
        compopt() {{ [[ $2 == nospace ]] && echo "no space"; }}
        COMP_WORDS=(zoo {shlex.join(words)}) COMP_CWORD={len(words)}
        _zoo_completion zoo
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.stdout.splitlines(), done.stderr) == (offers, "")
