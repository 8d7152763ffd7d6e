"""Persistent state: marks, notes, settings and recent files."""
