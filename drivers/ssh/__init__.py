"""The link to agents over SSH."""
