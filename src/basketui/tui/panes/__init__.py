"""Bordered panes, which render snapshots and post messages."""
