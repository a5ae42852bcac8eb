"""What an analysis is made of: its contract, the models' scores, tables, measures and blocks of a report."""
