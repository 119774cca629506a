"""The link to an agent on the hub's own machine."""
