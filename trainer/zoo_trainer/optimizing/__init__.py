"""From a batch to changed weights: optimizers, schedules, stages and EMA."""
