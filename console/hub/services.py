"""Keeps a service's replicas in step with its controller.

A service is its unfinished jobs: a replica is a job that restarts whenever it ends by itself.
"""

from __future__ import annotations

from collections.abc import Iterator

from jobdeck.console import selectors
from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.fleet import Fleet
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.ledger import Ledger
from jobdeck.console.states import ENDED, UNFINISHED

_UNFINISHED = ", ".join(f"'{state}'" for state in UNFINISHED)
_IS_MEMBER = f"+state IN ({_UNFINISHED}) AND pending IS NOT 'kill'"


class Services:
    def __init__(self, ledger: Ledger, fleet: Fleet) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._addresses = fleet.controllers
        self._changed: dict[str, Job] = {}  # by service, its controller
        ledger.observers.append(self._observe)
        for job in ledger.placed.values():
            self._observe(job, job, self._store.spec(job.spec))

    def names(self) -> list[str]:
        return [name for (name,) in self._store.execute("SELECT name FROM services")]

    def _jobs(self, name: str, where: str) -> Iterator[Job]:
        self._ledger.write()
        ids = (
            "SELECT j.id FROM specs s CROSS JOIN jobs j ON j.id BETWEEN s.id AND s.last_job WHERE service = ?"
        )
        return self._store.jobs(f"id IN ({ids}) AND {where}", (name,))

    def _is_controller(self, job: Job) -> bool:
        return "controller" in self._store.spec(job.spec).options

    def members(self, name: str) -> tuple[list[Job], Job | None]:
        """Its replicas and its controller, leaving out those that are being killed."""
        jobs = list(self._jobs(name, _IS_MEMBER))
        replicas = [job for job in jobs if not self._is_controller(job)]
        return replicas, next(filter(self._is_controller, jobs), None)

    def as_wholes(self, targets: selectors.Ranges, words: list[str]) -> selectors.Ranges:
        """An action on all replicas of a service is one on its controller too, and not on those that left."""
        added, gone = [], []
        for name in self.names():
            replicas, controller = self.members(name)
            covered = replicas and all(selectors.contains(targets, job.id) for job in replicas)
            if covered or (controller and words == [f"name={name}"]):  # at 0, only its name can mean it
                added += [(controller.id, controller.id)] if controller else []
                gone += [(job.id, job.id) for job in self._jobs(name, f"+state NOT IN ({_UNFINISHED})")]
        return selectors.without(selectors.merge(targets + added), selectors.merge(gone))

    def _observe(self, old: Job, new: Job, spec: Spec) -> None:
        if "controller" in spec.options:
            self._changed[spec.options["service"]] = new

    def review(self, name: str) -> None:
        """After replicas were added."""
        if controller := self.members(name)[1]:
            self._changed[name] = controller

    def settle(self) -> None:
        while self._changed:
            name, controller = self._changed.popitem()
            replicas, current = self.members(name)
            if current and current.id != controller.id:  # an earlier one has ended at last
                continue
            if controller.state in ENDED:
                self._stop(name, controller, replicas)
            elif controller.placed and controller.site and (port := controller.detail("port")):
                host = self._store.site(controller.site).facts["hostname"]
                self._addresses[name] = {
                    "JOBDECK_CONTROLLER_HOST": host,
                    "JOBDECK_CONTROLLER_PORT": str(port),
                }
                for job in replicas:
                    self._ledger.apply(job, lifecycle.Gate(shut=False))
            else:
                self._addresses.pop(name, None)
                for job in replicas:
                    moved = self._ledger.apply(job, lifecycle.Move("its controller is starting anew"))
                    self._ledger.apply(moved, lifecycle.Gate(shut=True))

    def _stop(self, name: str, controller: Job, replicas: list[Job]) -> None:
        self._addresses.pop(name, None)
        why = f"its controller {'was lost' if controller.cause == 'lost' else 'ended'}"
        why += f": {controller.reason}" if controller.reason else ""
        self._store.execute("UPDATE services SET reason = ? WHERE name = ?", (why, name))
        self._ledger.log("service_stop", f"{name}: {why}")
        for job in replicas:
            self._ledger.apply(job, lifecycle.Kill(why=f"the service stopped, as {why}"))
