"""Indexes that serve the screens alone. Each one costs every job a write."""

SCREEN_INDEXES = ""
