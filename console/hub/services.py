"""Keeps a service's replicas in step with its controller.

A service is its unfinished jobs: a replica is a job that restarts whenever it ends by itself.
"""

from __future__ import annotations

from jobdeck.console import selectors
from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.fleet import Fleet
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.ledger import Ledger
from jobdeck.console.states import ENDED, UNFINISHED

_UNFINISHED = ", ".join(f"'{state}'" for state in UNFINISHED)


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

    def members(self, name: str) -> tuple[list[Job], Job | None]:
        """Its replicas and its controller, leaving out those that are being killed."""
        self._ledger.write()
        ids = (
            "SELECT j.id FROM specs s CROSS JOIN jobs j ON j.id BETWEEN s.id AND s.last_job WHERE service = ?"
        )
        jobs = list(
            self._store.jobs(
                f"id IN ({ids}) AND +state IN ({_UNFINISHED}) AND pending IS NOT 'kill'", (name,)
            )
        )
        controllers = [job for job in jobs if "controller" in self._store.spec(job.spec).options]
        return [job for job in jobs if job not in controllers], next(iter(controllers), None)

    def with_controllers(self, targets: selectors.Ranges) -> selectors.Ranges:
        """An action on all replicas of a service is one on the whole service."""
        added = []
        for name in self.names():
            replicas, controller = self.members(name)
            if controller and replicas and all(selectors.contains(targets, job.id) for job in replicas):
                added.append((controller.id, controller.id))
        return selectors.merge(targets + added) if added else targets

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
