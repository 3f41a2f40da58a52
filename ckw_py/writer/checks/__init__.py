"""Finds authors' mistakes that Python itself lets pass."""
