"""Serving users and items of which little is known but their side features."""
