"""The names of states and causes."""

STATES = (
    "queued", "held", "starting", "running", "frozen", "stopping", "unknown",
    "succeeded", "failed", "killed", "skipped",
)  # fmt: skip
ENDED = ("succeeded", "failed", "killed", "skipped")
UNSUCCESSFUL = ("failed", "killed", "skipped")
UNFINISHED = tuple(state for state in STATES if state not in ENDED)
# Nothing will happen to these until somebody acts.
STALLED = ("held", "frozen", "unknown")
CAUSES = (
    "exit",
    "signal",
    "memory",
    "timeout",
    "launch",
    "input",
    "output",
    "lost",
    "operator",
    "dependency",
)
