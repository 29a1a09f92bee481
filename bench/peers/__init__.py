"""One script a peer. Its `# requires:` line fills its environment; each task returns
the peer's `name` and figures.
"""
