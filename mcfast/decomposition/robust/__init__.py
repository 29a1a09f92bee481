"""A low-rank matrix plus sparse gross errors."""
