"""`zoo train`, `zoo finetune` and `zoo resume`."""
