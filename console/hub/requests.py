"""Every request that the hub serves, and who may make it. A handler's parameters are its request's keys."""

from __future__ import annotations

from collections.abc import Callable

from jobdeck.console.hub import (
    actions,
    administration,
    boards,
    errands,
    inspection,
    pruning,
    report,
    scaling,
    submission,
    views,
    waiting,
)

Handler = Callable[..., object]

# These change nothing, so watchers may make them and anyone may subscribe to them.
READS: dict[str, Handler] = {
    "events": views.events,
    "id_before_newest": views.id_before_newest,
    "jobs": views.list_jobs,
    "log": inspection.read_log,
    "node": views.node,
    "nodes": views.nodes,
    "report": report.report,
    "services": scaling.list_services,
    "samples": inspection.samples,
    "show": views.show,
    "tree": inspection.process_tree,
    "wait": waiting.wait,
    **boards.READS,
}

OPERATOR_READS: dict[str, Handler] = {
    "questions": administration.questions,
}

# These run commands, and end with the connection that asked.
ERRANDS: dict[str, Handler] = {"doctor": errands.doctor, "exec": errands.execute}

# Once accepted, these run to their end even if the client leaves.
WRITES: dict[str, Handler] = {
    "act": actions.act,
    "answer": administration.answer,
    "backup": administration.backup,
    "drain": administration.drain,
    "resume": administration.resume,
    "prune": pruning.prune,
    "scale": scaling.scale,
    "forget": administration.forget,
    "reconnect": administration.reconnect,
    "signal": inspection.signal_process,
    "stop": administration.stop,
    "submit": submission.submit,
}
