"""From a video to what the nets take: chosen frames, crops, optical flow and log-mel spectrograms."""
