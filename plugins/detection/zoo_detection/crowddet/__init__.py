"""CrowdDet (Chu, Zheng, Zhang and Sun, CVPR 2020). Layers are named as in the authors' checkpoints.

These things differ from the authors' code:

- With several classes, refinement sees each slot's likeliest class, and Set NMS works within a class.
- Images with fewer than two objects are trained on.
- Regression targets leave out the extra pixel that makes the authors' boxes one too wide and high. Decoding
  is theirs.
- Images are RGB, and loading a published file reorders its first convolution.
- Outside `paper`, an object claims an anchor on other levels than its best only at an IoU of 0.3
  (`claim_iou`).
"""
