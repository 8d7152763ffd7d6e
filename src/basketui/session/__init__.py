"""The state of the interactive application and its background jobs, independent of any UI framework."""
