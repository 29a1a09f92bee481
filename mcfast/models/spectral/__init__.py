"""Models that work on singular values."""

__all__: list[str] = []
