"""The run folder and its files. Reading a header imports no torch."""
