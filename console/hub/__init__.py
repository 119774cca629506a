"""The one owner of job state."""
