"""The options that every model has."""

from typing import Annotated, Any, Literal

import msgspec

from zoo_trainer.options import Rate, TrainerOptions, about, is_redeclared


class Options(TrainerOptions, frozen=True):
    """Subclass this to add a model's own options. Change these defaults with `Model(defaults=...)`."""

    data: Annotated[list[str], about("Folders, files, archives or URLs to train on.")] = []
    data_source: Annotated[str, about("The data source to use, by name; auto recognises it.")] = "auto"
    data_weights: Annotated[list[Rate], about("Share of the draws that each `data` entry gets.")] = []
    val_fraction: Annotated[float, about("Share to hold out of data with no split.", ge=0, lt=1)] = 0.15

    load: Annotated[list[str], about("Weights to start from, each SRC or PART=SRC.")] = []
    load_key: Annotated[str, about("The entry of a foreign checkpoint that holds the weights.")] = ""
    load_rename: Annotated[list[str], about("Rules OLD=NEW for tensor names; OLD is a regex.")] = []
    load_include: Annotated[list[str], about("Globs of the only tensors to load.")] = []
    load_exclude: Annotated[list[str], about("Globs of tensors not to load.")] = []
    load_strict: Annotated[bool, about("Stop when the weights do not fit.")] = True
    load_optimizer: Annotated[bool, about("Take the optimizers' state too, from the loaded run.")] = False
    trust_pickle: Annotated[bool, about("Unpickle foreign files in full, which can run code.")] = False
    pretrained: Annotated[bool, about("Start backbones and helpers from published weights.")] = True

    prune: Annotated[float, about("Share of the channels to remove, after loading.", ge=0, lt=1)] = 0
    teacher: Annotated[str, about("Trained weights whose outputs the model learns from too.")] = ""

    lora_rank: Annotated[
        int, about("Train only the heads and LoRA adapters of this rank; 0 is off.", ge=0)
    ] = 0
    lora_alpha: Annotated[float, about("Adapters count alpha / rank; 0 is twice the rank.", ge=0)] = 0
    lora_targets: Annotated[list[str], about("Globs of the layers to adapt; empty is all that suit.")] = []

    losses: Annotated[dict[str, str | dict[str, Any]], about("Registered losses to swap in.")] = {}
    hooks: Annotated[
        Literal["auto", "all"] | list[str],
        about("The hooks that follow the run; auto leaves out the optional ones, such as tensorboard."),
    ] = "auto"


class DataOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Subclass this for a data source's options. One that the model has too takes the model's value."""


def lora_rank_of(options: Options) -> int:
    """0 where a model has an option of that name, and so a LoRA of its own."""
    return 0 if is_redeclared(type(options), "lora_rank") else options.lora_rank
