"""Linear algebra on matrices that are too large to form: sparse + low-rank operators
and their partial SVD.
"""
