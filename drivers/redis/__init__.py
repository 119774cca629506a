"""The link to agents that dial out to a Redis server."""
