"""From raw transcripts to a prepared corpus."""
