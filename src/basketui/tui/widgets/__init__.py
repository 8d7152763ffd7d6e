"""Styled text and the Line API widgets that draw it."""
