"""The models. Every neural one follows the contract in `network.py`."""
