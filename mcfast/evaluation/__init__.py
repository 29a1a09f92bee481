"""Measuring and choosing models."""
