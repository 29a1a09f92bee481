"""Models with a likelihood."""

__all__: list[str] = []
