"""Ratings, their ids, and the ways in which they are read and split."""
