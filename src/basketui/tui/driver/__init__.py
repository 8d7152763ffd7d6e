"""Terminal I/O with flow control. All use of Textual's private API is in this package."""
