"""From videos and images to a feature store."""
