"""For tests that do not look at figures, since laying one out and embedding its fonts is slow."""

from pathlib import Path

from matplotlib.figure import Figure


def sketch_figures(monkeypatch):
    """A figure is still built, and is saved as an empty drawing."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: Path(path).write_text("<svg/>"))
