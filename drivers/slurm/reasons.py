"""Why Slurm keeps a job waiting, in plain words."""

from __future__ import annotations

import re

_REASONS = {
    "None": "waiting for Slurm's scheduler",
    "Priority": "jobs of higher priority are ahead of it",
    "Resources": "waiting for enough cpus, memory or GPUs to come free",
    "Dependency": "waiting for another Slurm job",
    "DependencyNeverSatisfied": "a Slurm job that it depends on failed, so it will never start",
    "BeginTime": "its start time has not come",
    "JobHeldUser": "held in Slurm",
    "JobHeldAdmin": "held by an administrator of Slurm, who alone can release it",
    "JobArrayTaskLimit": "its array runs as many jobs as it may",
    "PartitionConfig": "it asks for more than any node of its partition has, so it may never start",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is inactive",
    "PartitionNodeLimit": "it asks for a number of nodes that its partition does not allow",
    "PartitionTimeLimit": "it asks for more time than its partition allows, so it may never start",
    "BadConstraints": "no node has the features that it asks for",
    "ReqNodeNotAvail": "a node that it needs is down, drained or reserved",
    "NodeDown": "a node that it needs is down",
    "Reservation": "its reservation has not begun",
    "Licenses": "waiting for a licence",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "Prolog": "the site's start-up script is running",
    "Cleaning": "its earlier run is being cleaned up",
}
_LIMIT = re.compile(r"(Assoc|QOS)\w+")


def in_plain_words(reason: str) -> str:
    """Slurm also gives free text, which is left as it is."""
    if limit := _LIMIT.fullmatch(reason):
        return f"a limit of its {'QOS' if limit[1] == 'QOS' else 'account'} holds it back ({reason})"
    code, comma, rest = reason.partition(",")
    return _REASONS[code] + comma + rest if code in _REASONS else reason
