"""From `--data` to facts and splits."""
