"""FRVSR and TecoGAN (Chu et al., arXiv 1811.09393)."""
