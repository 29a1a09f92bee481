"""Filling the gaps in tables whose columns are in any units."""
