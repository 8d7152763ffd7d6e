"""Full screens, which lay out panes and translate keys and messages into calls of the session."""
