"""Zooming SloMo (Xiang et al., arXiv 2002.11616), with and without enlargement."""
