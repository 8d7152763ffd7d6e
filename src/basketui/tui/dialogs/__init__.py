"""Prompts and menus."""
