"""The one driver behind local, SSH and Redis pools: it talks to agents over any link."""
