"""Files to records: one reader for each format."""
