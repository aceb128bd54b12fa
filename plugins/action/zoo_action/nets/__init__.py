"""The networks. Their tensors are named as those of timm's and torchvision's ResNets."""
