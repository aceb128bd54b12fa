"""JSI-Net and JSI-GAN (Kim, Oh and Kim, arXiv 1909.04391)."""
