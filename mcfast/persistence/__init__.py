"""Model files: the archive, the schemas that `load` checks, and the migration of older
formats.
"""
