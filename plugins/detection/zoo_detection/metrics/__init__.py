"""Scores of detections, by the rules of COCO and of CrowdHuman."""
