"""Tacotron and the NSF vocoder: their records and recipes."""

from zoo import Base, Data, Model
from zoo_speech.options import (
    BaseOptions,
    NiiOptions,
    NsfGanOptions,
    NsfOptions,
    RecordingOptions,
    TacotronOptions,
    TranscriptOptions,
)

__all__ = ["BASE", "BaseOptions"]

_FEATURES = ("sample_rate", "fft_size", "window", "hop", "mels", "preemphasis", "mel_style")
_READS_TEXT = ("prenet.*", "encoder.*", "decoder.prenet.*", "decoder.query.*", "decoder.attention.*")
_SMALL_FEATURES = {"sample_rate": 8000, "fft_size": 256, "window": 256, "hop": 128, "mels": 20}

TACOTRON = Model(
    "tacotron",
    "Text to speech, from one speaker's clips and their transcripts.",
    "zoo_speech.tacotron.task:Tacotron",
    api=1,
    data="transcribed-speech",
    options=TacotronOptions,
    defaults={
        "optimizer": "adam",
        "lr": 2e-3,
        "schedule": "noam",
        "warmup": 1000,
        "clip_norm": 1,
        "epochs": 300,
        "min_steps": 10_000,
        "ema": False,
        "val_fraction": 0.05,
        "val_samples": 128,
        "val_every": "2%",
        "sample_every": "5%",
        "log_every": 50,
    },
    recipes={
        "quick": {
            "width": 96,
            "bank_width": 48,
            "encoder_kernels": 5,
            "postnet_kernels": 3,
            "highways": 1,
            "query_width": 96,
            "attention_width": 48,
            "cell": "lstm",
            "reduction": 8,
            "encoder_dropout": 0,
            "postnet_frames": 24,
            "batch_size": 6,
            "lr": 4e-3,
            "betas": (0.9, 0.98),
            "schedule": "linear",
            "warmup": 72,
            "decay_start": "50%",
            "steps": 1300,
            "val_every": "20%",
            "sample_every": "20%",
        },
        "paper": {
            "sample_rate": 20_000,
            "fft_size": 2048,
            "window": 1000,
            "hop": 250,
            "alphabet": "ascii",
            "masked": False,
            "monotonic": False,
            "stop_token": False,
            "standardise": False,
            "residual_postnet": False,
            "predict_pitch": False,
            "loss_weights": {"guided_attention": 0},
            "griffin_lim_power": 1.5,
            "lr": 1e-3,
            "warmup": 4000,
            "epochs": 1001,
            "min_steps": 0,
            "val_fraction": 0.1,
            "val_samples": 0,
            "val_every": "1ep",
            "save_every": "50ep",
        },
    },
    finetune={
        "lr": 1e-4,
        # A few clips teach a voice, but make the parts that read the text forget all other sentences.
        "lr_multipliers": dict.fromkeys(_READS_TEXT, 0.1),
        "frozen_bn": True,
        "keep_best": True,
        "postnet_frames": 32,
        "schedule": "cosine",
        "warmup": "2%",
        "batch_size": 8,
        "epochs": 50,
        "min_steps": 1000,
        "val_every": "4%",
        "sample_every": "20%",
    },
    check={
        **_SMALL_FEATURES,
        **dict.fromkeys(("width", "bank_width", "query_width", "attention_width", "decoder_width"), 8),
        "encoder_kernels": 2,
        "postnet_kernels": 2,
        "griffin_lim_iterations": 2,
    },
    inherits=(
        *_FEATURES,
        *("alphabet", "width", "bank_width", "encoder_kernels", "postnet_kernels", "highways", "query_width"),
        *("attention_width", "decoder_width", "cell", "reduction", "masked", "monotonic", "stop_token"),
        *("standardise", "residual_postnet", "predict_pitch"),
    ),
)

_GENERATOR = (*_FEATURES, "design", "pitch_range", "width", "blocks", "layers", "noise_layers", "condition")
_NSF_DEFAULTS = {
    "optimizer": "adam",
    "batch_size": 16,
    "precision": "fp32",  # the rounding of bf16 is audible in a waveform
    "eval_batch_size": 4,
    "warmup": "2%",
    "epochs": 100,
    "min_steps": 10_000,
    "val_samples": 32,
    "val_every": "5%",
    "sample_every": "10%",
    "log_every": 50,
}
_NSF_QUICK = {
    "design": "compact",
    "width": 16,
    "blocks": 2,
    "layers": 6,
    "batch_size": 4,
    "val_samples": 8,
    "val_every": "50%",
    "sample_every": "50%",
    "ema": False,
}
_NSF_PAPER = {
    "hop": 80,
    "window": 400,
    "preemphasis": 0,
    "mel_style": "nii",
    "schedule": "constant",
    "warmup": 0,
    "clip_norm": 0,
    "min_steps": 0,
    "ema": False,
    "val_samples": 0,
    "val_every": "1ep",
}
_NSF_CHECK = {**_SMALL_FEATURES, "width": 8, "blocks": 1, "layers": 2, "noise_layers": 2, "crop": 1024}

BASE = Base(
    "vocoder",
    "A vocoder: mels and pitch to a waveform.",
    "zoo_speech.base:Vocoder",
    api=1,
    data="recordings",
    options=BaseOptions,
    defaults={**_NSF_DEFAULTS, "lr": 5e-4, "clip_norm": 10},
    recipes={"quick": {"crop": 3200, "batch_size": 4, "lr": 2e-3, "steps": 2400, "val_every": "50%"}},
    finetune={"lr": 3e-4, "epochs": 20, "min_steps": 1000, "val_every": "20%"},
    check={**_SMALL_FEATURES, "crop": 1024},
    inherits=(*_FEATURES, "pitch_range"),
)

NSF = BASE.model(
    "nsf",
    "A source-filter vocoder: mels and pitch to a waveform, trained on a spectral loss.",
    "zoo_speech.nsf.task:Nsf",
    api=1,
    options=NsfOptions,
    recipes={
        "quick": {
            **_NSF_QUICK,
            "crop": 4000,
            "lr": 4e-3,
            "betas": (0.9, 0.98),
            "steps": 800,
        },
        "paper": {**_NSF_PAPER, "lr": 3e-5, "batch_size": 1, "crop": 48_000, "patience": 5},
    },
    check=_NSF_CHECK,
    inherits=_GENERATOR,
)

NSF_GAN = Model(
    "nsf-gan",
    "The NSF vocoder, trained against HiFi-GAN's period and scale discriminators.",
    "zoo_speech.nsf.gan:NsfGan",
    api=1,
    data="recordings",
    options=NsfGanOptions,
    defaults={**_NSF_DEFAULTS, "lr": 2e-4, "betas": (0.8, 0.99), "mean_scale": True},
    recipes={
        "quick": {**_NSF_QUICK, "crop": 3200, "discriminator_width": 64, "lr": 5e-4, "steps": 400},
        "paper": {
            **_NSF_PAPER,
            "lr": 1e-4,
            "betas": (0.9, 0.999),
            "batch_size": 32,
            "crop": 2560,
            "epochs": 300,
        },
    },
    finetune={"epochs": 20, "min_steps": 1000, "val_every": "20%"},
    check={**_NSF_CHECK, "discriminator_width": 32, "periods": [3], "scales": 2, "steps": 5, "batch_size": 2},
    inherits=(*_GENERATOR, "discriminator_width", "periods", "scales"),
)

TRANSCRIBED_SPEECH = Data(
    "transcribed-speech",
    "Audio files with a metadata.csv of id|text rows, as in LJSpeech, or each with a .txt file beside it.",
    "zoo_speech.data.transcribed:TranscribedSpeech",
    api=1,
    kind="transcribed-speech",
    options=TranscriptOptions,
)
RECORDINGS = Data(
    "recordings",
    "A folder of audio files, the clips that a metadata.csv lists, or one long recording.",
    "zoo_speech.data.recordings:Recordings",
    api=1,
    kind="recordings",
    options=RecordingOptions,
)
NII_LISTS = Data(
    "nii-lists",
    "scp/train.lst and val.lst, with a WAV file and raw .mfbsp and .f0 features for each name.",
    "zoo_speech.data.nii:NiiLists",
    api=1,
    kind="recordings",
    options=NiiOptions,
    priority=1,
)
