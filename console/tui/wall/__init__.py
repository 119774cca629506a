"""The read-only wall monitor."""
