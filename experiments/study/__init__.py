"""Studies: conditions times seeds, from one TOML file to one table and one report."""
