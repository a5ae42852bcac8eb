"""Users' own models: plain Flax NNX modules of stock layers, adapted to the contract."""
