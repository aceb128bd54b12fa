"""Data sources: clips of RGB frames, and pairs of SDR and HDR frames."""
