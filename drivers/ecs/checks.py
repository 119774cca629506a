"""What `jobdeck doctor` asks of an ECS pool."""

from __future__ import annotations

from collections.abc import Awaitable

from jobdeck.drivers.ecs.definition import Definitions
from jobdeck.drivers.ecs.group import Group
from jobdeck.drivers.ecs.options import EcsOptions
from jobdeck.drivers.ecs.staging import Staging
from jobdeck.drivers.engines.backend import Rejected
from jobdeck.drivers.protocol import Finding


async def examine(
    options: EcsOptions, definitions: Definitions, staging: Staging, group: Group | None
) -> list[Finding]:
    findings = []
    for wanted in dict.fromkeys(map(options.definition_for, ({}, {"gpus": 1}))):
        findings += await _attempt("task", _definition(options, definitions, wanted))
    if options.staging:
        findings += await _attempt("staging", _bucket(staging, options.staging))
    if group and options.gpu:
        findings += await _attempt("gpu", _group(group, options.gpu.max_instances))
    return findings


async def _attempt(topic: str, check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except Rejected as error:
        return [Finding(topic, str(error), "check the pool's settings, and the IAM policy in docs/ecs.md")]


async def _definition(
    options: EcsOptions, definitions: Definitions, wanted: tuple[str, str | None]
) -> list[Finding]:
    definition = await definitions.get(*wanted)
    name = definition.name
    findings = [Finding("task", f"{name}, container {definition.container['name']}")]
    if not definition.log:
        fix = "give its container the awslogs driver with awslogs-stream-prefix"
        findings.append(Finding("logs", f"{name} sends no output to CloudWatch", fix))
    if options.staging and not (definition.task.get("taskRoleArn") or "taskRoleArn" in options.engine):
        fix = "give it one that may read and write the staging prefix"
        findings.append(Finding("staging", f"{name} has no task role", fix))
    return findings


async def _bucket(staging: Staging, place: str) -> list[Finding]:
    await staging.objects(place)
    return [Finding("staging", place)]


async def _group(group: Group, most: int) -> list[Finding]:
    told = await group.describe()
    name, fewest = told["AutoScalingGroupName"], told["MinSize"]
    if fewest:
        return [Finding("gpu", f"{name} never has fewer than {fewest}", "set its minimum size to 0")]
    if told["MaxSize"] < most:
        return [Finding("gpu", f"{name} stops at {told['MaxSize']}", f"raise its maximum size to {most}")]
    return [Finding("gpu", f"{name} grows from 0 to {most}")]
