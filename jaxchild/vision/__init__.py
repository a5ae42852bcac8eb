"""The frozen image encoder."""
