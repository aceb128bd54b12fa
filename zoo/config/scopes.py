"""How far each option reaches: into a resume, into `predict` and `eval`, and into a model file."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Scope(NamedTuple):
    """The defaults are those of an option that describes the model, as all of a plugin's do."""

    # What a resume may change: nothing that is "fixed"; the "length"; what is "free" of the results; and,
    # to "rescue" a run that diverged, the size of its updates.
    resume: Literal["fixed", "length", "free", "rescue"] = "fixed"
    inherited: bool = True  # `predict` and `eval` take the stored value; false if it described one launch
    private: bool = False  # a path on the user's machine, which stays out of files that get shared


_OPTIONS = {
    Scope("length"): "epochs steps min_steps patience",
    Scope("rescue"): "lr lr_batch clip_norm",
    Scope("free"): """
        accumulate eval_batch_size max_bad_share fused channels_last autotune compile rank_timeout
        activation_checkpointing log_sample_losses
        log_every profile val_every sample_every save_every save_minutes keep_checkpoints
        save_in_background""",
    Scope("free", inherited=False): "device devices workers precision hooks time_limit",
    Scope("free", inherited=False, private=True): "data",
    Scope("free", private=True): "teacher",
    Scope(inherited=False, private=True): "load",
    Scope(inherited=False): """
        data_source data_weights load_key load_rename load_include load_exclude load_strict trust_pickle
        load_optimizer""",
}
SCOPES = {option: scope for scope, options in _OPTIONS.items() for option in options.split()}


def scope_of(option: str) -> Scope:
    return SCOPES.get(option, Scope())


def without_private(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not scope_of(key).private}
