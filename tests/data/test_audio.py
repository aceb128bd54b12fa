"""Mel filters, mixing down, and the sound of a video."""

import numpy as np
import pytest

from zoo import ZooError
from zoo.audio import mel_filters, to_mono
from zoo.video import Video


@pytest.mark.parametrize("scale", ["slaney", "htk"])
@pytest.mark.parametrize("sizes", [(16_000, 256, 40), (22_050, 1024, 80), (1600, 255, 8)])
def test_filters_equal_librosas(sizes, scale):
    rate, fft_size, mels = sizes
    theirs = pytest.importorskip("librosa.filters").mel(
        sr=rate, n_fft=fft_size, n_mels=mels, htk=scale == "htk"
    )
    np.testing.assert_allclose(mel_filters(*sizes, scale), theirs, atol=1e-7)


def test_opposite_channels_do_not_cancel():
    wave = np.sin(np.arange(100, dtype=np.float32))
    np.testing.assert_allclose(to_mono(np.stack([wave, 0 * wave], 1)), wave / 2)
    np.testing.assert_array_equal(to_mono(np.stack([wave, -wave], 1)), wave)


def write_beep(path, codec):
    """Three seconds of picture, with a tone from 1.5 s to 2 s."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as file:
        picture = file.add_stream("mpeg4", 25, width=32, height=32)
        if codec:
            track = file.add_stream(codec, 48_000, layout="stereo")
        for number in range(75):
            file.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
            if codec:
                times = (number * 1920 + np.arange(1920)) / 48_000
                wave = 0.5 * np.sin(2 * np.pi * 440 * times) * ((times >= 1.5) & (times < 2))
                frame = av.AudioFrame.from_ndarray(np.float32([wave, wave]), "fltp", "stereo")
                frame.sample_rate, frame.pts = 48_000, number * 1920
                file.mux(track.encode(frame))
        for stream in file.streams:
            file.mux(stream.encode(None))
    return Video(path)


@pytest.mark.parametrize("name", ["aac.mp4", "pcm_s16le.mkv", "pcm_s16le.avi", "mp2.ts"])
def test_a_videos_sound_lines_up_with_its_frames(tmp_path, name):
    video = write_beep(tmp_path / name, name.partition(".")[0])
    for start, stop in (0, 3), (1.2, 2.2), (-1, 5):
        sound = video.sound(16_000, start, stop)
        assert sound.shape == (round(16_000 * (stop - start)),) and sound.dtype == np.float32
        loud = start + np.flatnonzero(np.abs(sound) > 0.25) / 16_000
        assert (loud[0], loud[-1]) == pytest.approx((1.5, 2), abs=0.005)
    assert np.abs(np.fft.rfft(video.sound(8000, 1.5, 2))).argmax() * 2 == 440
    assert not video.sound(8000, 10, 11).any()


def test_a_video_without_sound_is_silent(tmp_path):
    video = write_beep(tmp_path / "mute.mp4", None)
    np.testing.assert_array_equal(video.sound(100), np.zeros(300))
    with pytest.raises(ZooError, match="not after its stop"):
        video.sound(100, 2, 1)
