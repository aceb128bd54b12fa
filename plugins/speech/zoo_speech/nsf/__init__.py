"""The hn-sinc-NSF vocoder (Wang and Yamagishi, 2019): from mels and pitch to a waveform."""
