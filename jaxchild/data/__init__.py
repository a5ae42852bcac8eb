"""Corpora, vocabularies and image features, as they are stored. NumPy only."""
