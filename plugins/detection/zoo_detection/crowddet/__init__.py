"""CrowdDet (Chu, Zheng, Zhang and Sun, CVPR 2020). Layers are named as in the authors' checkpoints."""
