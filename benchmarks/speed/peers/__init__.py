"""The other side of each pair. All but `records` and `same_work` are programs, each run on its own."""
