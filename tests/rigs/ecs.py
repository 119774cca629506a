import json
import re
from contextlib import AbstractContextManager

from tests.harness import ROOT, eventually
from tests.servers.ecs_endpoint import OFFLINE, REGION, Endpoint


def keep_offline(deck):
    others = {name: value for name, value in deck.environment.items() if not name.startswith("AWS_")}
    deck.environment = {**others, **OFFLINE}


def pool_at(url, **options):
    place = {"endpoint_url": url, "region": REGION, "cluster": "batch", "task_definition": "worker"}
    return {"driver": "ecs", **place, "poll_interval": "100ms", "staging": "s3://stage/jobs", **options}


def documented_actions():
    """Those of the hub's IAM policy."""
    policy = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/ecs.md").read_text(), re.DOTALL)[1])
    return {action for statement in policy["Statement"] for action in statement["Action"]}


class Rig(AbstractContextManager):
    """Whatever a test does, the hub may make only calls that the documented policy allows."""

    node = "main"

    def __init__(self, deck):
        keep_offline(deck)
        self.aws = Endpoint(deck.folder / "aws")
        self.world = self.aws.world
        self._deck = deck

    def __exit__(self, *_):
        self.aws.__exit__()
        assert self.actions() <= documented_actions()
        assert not self.world.victims

    def pool(self, cpus=None, **options):
        return pool_at(self.aws.url, **options)

    def open(self, **options):
        self._deck.configure(pools={self.node: self.pool(**options)})
        self._deck.cli("hub", "start")
        self._deck.node_reaches(self.node, "up")

    def cut(self):
        self.aws.down = True
        self._deck.node_reaches(self.node, "unreachable")
        self.aws.down = False

    def actions(self):
        return {f"{service}:{operation}" for service, operation, _ in list(self.aws.calls)}

    def task(self, job):
        task_id = eventually(lambda: self._deck.job(job)["engine"])["id"]
        return next(task for arn, task in list(self.world.tasks.items()) if arn.endswith(task_id))

    def polls(self, count):
        """Waits for that many more."""

        def made():
            return sum(each["cluster"] == "batch" for each in self.aws.requests("ListContainerInstances"))

        goal = made() + count
        eventually(lambda: made() >= goal)
