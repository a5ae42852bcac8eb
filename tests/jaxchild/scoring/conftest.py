import pytest

from jaxchild.scoring import blank_search, losses, tiles, workspace


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a tiny vocabulary has rare words, and a few sentences fill batches and several workspaces."""
    monkeypatch.setattr(blank_search, "_COMMON_WORDS", 8)
    monkeypatch.setattr(tiles, "_ROWS_IN_A_TILE", 16)
    monkeypatch.setattr(tiles, "_TILES_AT_ONCE", 4)
    monkeypatch.setattr(blank_search, "_FILLERS_IN_A_TILE", 16)
    monkeypatch.setattr(blank_search, "_TILES_AT_ONCE", 8)
    monkeypatch.setattr(blank_search, "_WORTH_BOUNDING", 8)
    monkeypatch.setattr(workspace, "_MOST_SLOTS", 700)
    monkeypatch.setattr(workspace, "_PACKED_SIZES", (64, 8))
    monkeypatch.setattr(workspace, "_PADDED_SIZES", (128, 128))


@pytest.fixture
def take_shortcuts(monkeypatch):
    """Call it to have any later work share prefixes and contexts, however little there is."""
    return lambda: monkeypatch.setattr(losses, "_WORTH_A_SHORTCUT", 0)
