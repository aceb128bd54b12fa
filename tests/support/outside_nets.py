"""A small net for each base class that no template covers, written against the documented names alone."""

from torch import nn
from torch.nn import functional as F

from zoo_action.base import VideoClassifier
from zoo_speech.base import Vocoder
from zoo_video_sr.base import Restorer


class Clips(VideoClassifier):
    def build(self, num_classes, in_channels):
        layers = nn.Conv3d(in_channels, 8, 3, 2), nn.BatchNorm3d(8), nn.ReLU(), nn.AdaptiveAvgPool3d(1)
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, num_classes))


class Sharpener(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale, self.conv = scale, nn.Conv2d(3, 3 * scale**2, 3, padding=1)

    def forward(self, clips):
        frames = clips.flatten(0, 1)
        detail = F.pixel_shuffle(self.conv(frames), self.scale)
        return (F.interpolate(frames, scale_factor=self.scale) + detail).unflatten(0, clips.shape[:2])


class Frames(Restorer):
    def build(self, scale):
        return Sharpener(scale)


class Spreader(nn.Module):
    def __init__(self, mels, hop):
        super().__init__()
        self.fc = nn.Linear(mels, hop)

    def forward(self, mel, pitch):
        return (self.fc(mel) * (1 + pitch[..., None] / 1000)).flatten(1).tanh()


class Sounds(Vocoder):
    def build(self, mels, hop):
        return Spreader(mels, hop)
