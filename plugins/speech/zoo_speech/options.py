"""The options of the speech models and of their data sources."""

from typing import Annotated, Literal

from zoo import DataOptions, Options, about

SampleRate = Annotated[int, about("Audio is resampled to this rate.", ge=4000, le=192_000)]
English = Annotated[bool, about("Spell out numbers and abbreviations in English.")]
Alphabet = Annotated[
    Literal["data", "ascii", "phonemes"],
    about("The transcripts' characters in lower case, a fixed table with capitals, or English phonemes."),
]
Crop = Annotated[int, about("Samples in a training piece.", ge=256)]
Period = Annotated[int, about("", ge=1, le=128)]


class SpeechOptions(Options, frozen=True):
    sample_rate: SampleRate = 16_000
    fft_size: Annotated[int, about("Size of the features' FFT.", ge=32)] = 1024
    window: Annotated[int, about("Samples in an analysis window.", ge=16)] = 800
    hop: Annotated[int, about("Samples from frame to frame.", ge=4)] = 200
    mels: Annotated[int, about("Mel bands.", ge=2)] = 80
    preemphasis: Annotated[float, about("Of the filter x[t] - p x[t-1] before the analysis.", ge=0, lt=1)] = (
        0.97
    )
    mel_style: Annotated[
        Literal["librosa", "nii"], about("`nii` follows the NSF authors' mel extractor.")
    ] = "librosa"
    pitch_range: Annotated[
        tuple[Annotated[int, about("", ge=40)], Annotated[int, about("", le=1000)]],
        about("The lowest and highest pitch to look for, in Hz."),
    ] = (60, 500)

    def __post_init__(self) -> None:
        if not 2 * self.hop <= self.window <= self.fft_size:
            raise ValueError(
                f"window ({self.window}) must be from twice hop ({self.hop}) to fft_size ({self.fft_size})."
            )
        if self.fft_size % 2 or self.mels > self.fft_size // 2:
            raise ValueError(
                f"fft_size ({self.fft_size}) must be even, and at least twice mels ({self.mels})."
            )
        if self.pitch_range[1] < 2 * self.pitch_range[0]:
            raise ValueError("pitch_range must span an octave or more, from low to high.")


class TacotronOptions(SpeechOptions, frozen=True):
    english: English = True
    alphabet: Alphabet = "data"

    width: Annotated[int, about("Channels of the CBHGs; the embedding has twice as many.", ge=2)] = 128
    bank_width: Annotated[int, about("Channels of each convolution in a bank.", ge=1)] = 128
    encoder_kernels: Annotated[int, about("The encoder's bank has kernels 1 to this.", ge=1)] = 16
    postnet_kernels: Annotated[int, about("The post-net's bank has kernels 1 to this.", ge=1)] = 8
    highways: Annotated[int, about("Highway layers of a CBHG.", ge=0)] = 4
    query_width: Annotated[int, about("Units of the attention GRU.", ge=1)] = 256
    attention_width: Annotated[int, about("Channels in which attention compares.", ge=1)] = 256
    decoder_width: Annotated[int, about("Units of the two decoder RNNs.", ge=1)] = 256
    cell: Annotated[Literal["gru", "lstm"], about("Of the other RNNs; a CPU runs LSTMs faster.")] = "gru"
    reduction: Annotated[int, about("Frames that a decoder step makes.", ge=1)] = 5
    encoder_dropout: Annotated[float, about("Of the encoder's pre-net.", ge=0, lt=1)] = 0.5
    decoder_dropout: Annotated[float, about("Of the decoder's pre-net, also in synthesis.", ge=0, lt=1)] = 0.5

    masked: Annotated[bool, about("Hide padding from the encoder, attention and the loss.")] = True
    monotonic: Annotated[bool, about("Weigh attention by a prior that moves on through the text.")] = True
    stop_token: Annotated[bool, about("Predict the end; false stops at the first silent step.")] = True
    standardise: Annotated[bool, about("Centre and scale mels inside the net.")] = True
    residual_postnet: Annotated[bool, about("The post-net corrects an inversion of the mels.")] = True
    predict_pitch: Annotated[bool, about("Learn the pitch too, for a vocoder.")] = True
    postnet_frames: Annotated[int, about("Train the post-net on this many frames a clip; 0 all.", ge=0)] = 0
    keep_best: Annotated[bool, about("Keep the weights of the lowest validation loss, not the latest.")] = (
        False
    )
    symbols_per_second: Annotated[
        Annotated[float, about("", gt=0)] | Literal["auto"],
        about("The usual pace, for the prior and limits."),
    ] = "auto"

    vocoder: Annotated[
        str, about("A vocoder's run or file; auto is nsf where its features fit, and empty is Griffin-Lim.")
    ] = "auto"
    griffin_lim_iterations: Annotated[int, about("Rounds of phase estimation.", ge=1)] = 60
    griffin_lim_power: Annotated[float, about("Sharpens the spectrogram first.", gt=0, le=4)] = 1.3


class BaseOptions(SpeechOptions, frozen=True):
    """Of any vocoder."""

    crop: Crop = 8000
    pitch_shift: Annotated[float, about("Semitones that `predict` adds to the pitch.", ge=-36, le=36)] = 0


class NsfOptions(BaseOptions, frozen=True):
    design: Annotated[
        Literal["published", "compact"],
        about("The paper's net, or one on the spectrum that learns in minutes."),
    ] = "published"
    width: Annotated[
        int, about("Channels of the context and the filters; a multiple of 4.", ge=4, multiple_of=4)
    ] = 64
    blocks: Annotated[int, about("Filter blocks of the harmonic branch.", ge=1)] = 5
    layers: Annotated[int, about("Dilated convolutions in each of them.", ge=1, le=14)] = 10
    noise_layers: Annotated[int, about("Dilated convolutions of the noise branch.", ge=1, le=14)] = 5
    condition: Annotated[Literal["lstm", "conv"], about("What reads the features.")] = "lstm"
    mean_scale: Annotated[bool, about("New blocks scale by 1 / layers, and not by 0.1.")] = False


class NsfGanOptions(NsfOptions, frozen=True):
    discriminator_width: Annotated[
        int, about("Channels of the widest layers; a multiple of 32.", ge=32, multiple_of=32)
    ] = 1024
    periods: Annotated[tuple[Period, ...], about("A discriminator for each.")] = (2, 3, 5, 7, 11)
    scales: Annotated[
        int, about("Discriminators on the sound at full rate, half rate and so on.", ge=1, le=6)
    ] = 3
    generator_every: Annotated[int, about("Steps per generator update; 0 is 5 for WGAN, else 1.", ge=0)] = 0


class TranscriptOptions(DataOptions, frozen=True):
    english: English = True
    alphabet: Alphabet = "data"
    max_seconds: Annotated[float, about("Longer clips are left out, and named.", gt=0)] = 30


class RecordingOptions(DataOptions, frozen=True):
    """The model's own values count. They tell the source how many pieces make an epoch."""

    sample_rate: SampleRate = 16_000
    crop: Crop = 8000


class NiiOptions(RecordingOptions, frozen=True):
    feature_files: Annotated[bool, about("Read .mfbsp and .f0 files; false analyses the audio.")] = True
