"""The commands, their presets, the benchmark and the report."""
