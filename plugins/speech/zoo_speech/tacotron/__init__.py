"""Tacotron (Wang et al., 2017): from characters to spectrograms."""
