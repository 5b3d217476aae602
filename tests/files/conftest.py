import pytest

from pilake.sources.file import blocks, delimited, layout, pieces, typed


@pytest.fixture
def small_blocks(monkeypatch):
    """A few kilobytes then cross as many boundaries, and reach Arrow's parser, as a large file does."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 404)
    monkeypatch.setattr(blocks, "TAIL_BYTES", 150)
    monkeypatch.setattr(delimited, "TAIL_BYTES", 150)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 700)
    monkeypatch.setattr(delimited, "HEAD_LINES", 12)
    monkeypatch.setattr(layout, "HEAD_LINES", 12)


@pytest.fixture
def small_sample(monkeypatch, small_blocks):
    """Types are chosen before most of the file has been read."""
    monkeypatch.setattr(typed, "SAMPLE_BYTES", 500)
