"""The options that the loop reads. TOML has no None, so 0, "" and "auto" spell what is off or unset."""

import inspect
import re
from typing import Annotated, Any, Literal

import msgspec

from zoo_trainer.errors import ZooError, suggest


def about(description: str, **limits: Any) -> msgspec.Meta:
    """Describe an option: `width: Annotated[int, about("Channels of the first layer.", ge=1)] = 64`."""
    return msgspec.Meta(description=description, **limits)


# A point or a span in a run: 800 (steps), "5ep" (epochs) or "10%" (of the whole run).
Moment = Annotated[int, msgspec.Meta(ge=0)] | Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)?(ep|%)$")]
# Seconds, or text such as "90s", "10m" or "1h30m".
Duration = (
    Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    | Annotated[str, msgspec.Meta(pattern=r"^(\d+(\.\d+)?(h|min|m|s))+$")]
)
Positive = Annotated[int, msgspec.Meta(ge=1)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e38)]
Beta = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Algorithm = Literal["sgd", "adam", "adamw", "rmsprop"]
ScheduleName = Literal["constant", "cosine", "milestones", "step", "linear", "noam", "plateau"]


class TrainerOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seed: Annotated[
        int, about("Seeds the weights, the order, augmentation and the split.", ge=0, lt=2**62)
    ] = 0

    epochs: Annotated[int, about("Length of the run, unless `steps` is set.", ge=0)] = 10
    steps: Annotated[int, about("Length of the run in steps; 0 uses `epochs`.", ge=0)] = 0
    steps_batch: Annotated[
        int, about("The batch size that `steps` and `period` are stated for; 0 never scales them.", ge=0)
    ] = 0
    min_steps: Annotated[int, about("Epochs grow until the run has this many steps.", ge=0)] = 0
    time_limit: Annotated[
        Duration, about("The command ends within it, such as 90s, 10m or 1h30m; it sets `steps`. 0 is none.")
    ] = 0
    patience: Annotated[int, about("Stop after this many validations with no gain; 0 never.", ge=0)] = 0

    batch_size: Annotated[int, about("Samples per step, over all devices together.", ge=1)] = 32
    batch_schedule: Annotated[dict[int, Positive], about("Other batch sizes, by first epoch.")] = {}
    batch_budget: Annotated[float, about("Fill batches to this sum of sample lengths.", ge=0)] = 0
    eval_batch_size: Annotated[int, about("Samples per evaluated batch; 0 chooses.", ge=0)] = 0
    accumulate: Annotated[int, about("Micro-batches in each step, to save memory.", ge=1)] = 1
    epoch_size: Annotated[int, about("Samples per epoch; 0 is the size of the data.", ge=0)] = 0
    balance: Annotated[float, about("Draw classes as they come (0) up to evenly (1).", ge=0, le=1)] = 0
    max_bad_share: Annotated[float, about("Share of unreadable samples to skip.", ge=0, le=1)] = 0.05

    optimizer: Annotated[Algorithm, about("The algorithm.")] = "adamw"
    lr: Annotated[Rate, about("Peak learning rate.")] = 1e-3
    lr_batch: Annotated[int, about("The batch size that `lr` is stated for; 0 never scales it.", ge=0)] = 0
    lr_scaling: Annotated[Literal["linear", "sqrt"], about("How `lr` follows the batch size.")] = "linear"
    lr_multipliers: Annotated[dict[str, Rate], about("Rate factors, by glob of parameter names.")] = {}
    momentum: Annotated[Beta, about("Of SGD and RMSprop.")] = 0.9
    nesterov: Annotated[bool, about("Nesterov momentum for SGD.")] = False
    betas: Annotated[tuple[Beta, Beta], about("Of Adam and AdamW.")] = (0.9, 0.999)
    eps: Annotated[float, about("Of Adam, AdamW and RMSprop.", gt=0)] = 1e-8
    weight_decay: Annotated[Rate, about("Decoupled in AdamW, else added to the gradient.")] = 0
    no_decay: Annotated[Literal["vectors", "norms", "none"], about("What is never decayed.")] = "vectors"
    clip_norm: Annotated[Rate, about("Limit of each optimizer's gradient norm; 0 is none.")] = 0
    freeze: Annotated[
        Literal["auto"] | list[str], about("Globs of parameters that are not trained; auto asks the model.")
    ] = []
    frozen_bn: Annotated[bool, about("Keep BatchNorm statistics as they are.")] = False
    head_only: Annotated[bool, about("Train nothing but the heads.")] = False
    head_fit: Annotated[bool, about("Fit the head on features computed once, before step 1.")] = False
    head_fit_mb: Annotated[float, about("Memory for the head fit's features and logits.", gt=0)] = 512
    head_fit_samples: Annotated[int, about("Most samples that the head fit reads; 0 all.", ge=0)] = 0
    head_fit_int8: Annotated[bool, about("Let the head fit read in int8, if a check shows no harm.")] = True
    least_val_samples: Annotated[
        int, about("If fewer would be held out, a head fit takes all and cross-validates.", ge=0)
    ] = 0
    keep_classes: Annotated[bool, about("Keep the loaded classes too, though the data lacks them.")] = False
    loss_weights: Annotated[dict[str, float], about("Weights of the loss terms, by name.")] = {}

    schedule: Annotated[ScheduleName, about("How the rate changes after the warm-up.")] = "cosine"
    warmup: Annotated[Moment, about("Length of the linear warm-up.")] = 0
    warmup_from: Annotated[float, about("Share of the rate that the warm-up starts from.", ge=0, le=1)] = 0
    milestones: Annotated[list[Moment], about("Where `milestones` multiplies the rate by `gamma`.")] = []
    period: Annotated[Moment, about("Of `step`, and of `cosine` with restarts.")] = 0
    decay_start: Annotated[Moment, about("Where `linear` starts to fall.")] = 0
    gamma: Annotated[float, about("Factor of `milestones`, `step` and `plateau`.", gt=0, le=1)] = 0.1
    plateau_patience: Annotated[int, about("Validations with no gain before `plateau` acts.", ge=1)] = 3
    plateau_cooldown: Annotated[int, about("Validations that `plateau` rests after it acts.", ge=0)] = 0
    plateau_metric: Annotated[str, about("The score that `plateau` follows; empty is the main one.")] = ""
    plateau_mode: Annotated[
        Literal["auto", "min", "max"], about("Its better end; auto is min for a loss or an error.")
    ] = "auto"
    lr_floor: Annotated[float, about("Share of the rate that a decay ends at.", ge=0, le=1)] = 0
    lr_per_epoch: Annotated[bool, about("Change the rate once an epoch, not every step.")] = False

    ema: Annotated[bool, about("Keep averaged weights, and score them too.")] = True
    ema_decay: Annotated[Beta, about("The decay that the average warms up to.")] = 0.999

    device: Annotated[str, about("auto, cpu, mps, cuda, cuda:N, or a list such as cuda:0,2.")] = "auto"
    devices: Annotated[int, about("Processes to start on this machine.", ge=1)] = 1
    workers: Annotated[
        Annotated[int, msgspec.Meta(ge=0)] | Literal["auto"], about("Loader processes per device.")
    ] = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], about("auto is bf16 on CUDA.")] = "auto"
    channels_last: Annotated[
        bool | Literal["auto"], about("Store convolutions channels-last; auto does on CUDA.")
    ] = "auto"
    autotune: Annotated[bool, about("Let cuDNN time its kernels, while the shapes stay the same.")] = True
    compile: Annotated[bool, about("Train through torch.compile: a slow start, for long GPU runs.")] = False
    activation_checkpointing: Annotated[
        bool | list[str], about("Compute blocks twice, to save memory: the model's own, or these globs.")
    ] = False
    fused: Annotated[bool, about("Use fused optimizers where the device has them.")] = True
    sync_bn: Annotated[bool, about("Share BatchNorm statistics between devices.")] = False
    rank_timeout: Annotated[float, about("Minutes that a rank waits for the others.", gt=0)] = 30

    log_every: Annotated[Moment, about("Interval of training rows in metrics.jsonl.")] = 10
    log_sample_losses: Annotated[bool, about("Write each sample's loss to sample_losses.jsonl.")] = False
    profile: Annotated[bool, about("Time ten steps, and say where their time goes.")] = False
    val_every: Annotated[Moment, about("Interval of validation; 0 only at the end.")] = "1ep"
    val_samples: Annotated[int, about("Most samples that validation scores in training; 0 all.", ge=0)] = 0
    sample_every: Annotated[Moment, about("Interval of files in samples/; 0 only at the end.")] = "20%"
    save_every: Annotated[Moment, about("Interval of checkpoints, beside `save_minutes`.")] = 0
    save_minutes: Annotated[float, about("Wall time between checkpoints; 0 is off.", ge=0)] = 10
    save_in_background: Annotated[bool, about("Write checkpoints from a copy, while training goes on.")] = (
        True
    )
    keep_checkpoints: Annotated[int, about("Newest checkpoints to keep, beside the best.", ge=1)] = 2

    @property
    def inference_batch_size(self) -> int:
        """Independent of the number of ranks, so that scores are too."""
        return self.eval_batch_size or max(1, min(self.batch_size // self.accumulate, 32))


def is_redeclared(options: type[TrainerOptions], name: str) -> bool:
    """Whether a model declares this common option itself. It had the name first, and acts on it alone."""
    return sum(name in inspect.get_annotations(kind) for kind in options.__mro__) > 1


def common_value(options: TrainerOptions, name: str) -> Any:
    """That of a common option, or its default where the model has taken the name for itself."""
    return getattr(TrainerOptions() if is_redeclared(type(options), name) else options, name)


def seconds_of(duration: float | str) -> float:
    if not isinstance(duration, str):
        return duration
    parts = re.findall(r"([\d.]+)([hms])", duration)
    return sum(float(amount) * {"h": 3600, "m": 60, "s": 1}[unit] for amount, unit in parts)


def parse_device(name: str) -> tuple[str, list[int]]:
    """("cuda", [0, 2]) for "cuda:0,2" or "cuda:0,cuda:2"."""
    kind, _, rest = name.partition(":")
    words = [word.strip().removeprefix(f"{kind}:") for word in rest.split(",")] if rest else []
    if kind not in ("cpu", "cuda", "mps") or not all(word.isdecimal() for word in words):
        near = suggest(kind, ["auto", "cpu", "cuda", "mps"])
        raise ZooError(f"Unknown device '{name}'.{near}{' List several as cuda:0,2.' * (',' in name)}")
    numbers = list(map(int, words))
    if len(set(numbers)) < len(numbers):
        raise ZooError(f"--device {name} names a device twice. List each once.")
    return kind, numbers
