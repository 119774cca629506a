"""Unblocks, skips and revives jobs as the jobs that they run after end or are retried.

A need is one range of jobs within one spec, so depending on a sweep of any size is one row.
"""

from __future__ import annotations

from jobdeck.console.hub import lifecycle
from jobdeck.console.hub.job import Job, Spec
from jobdeck.console.hub.ledger import Ledger
from jobdeck.console.states import ENDED, UNFINISHED, UNSUCCESSFUL


class Dependencies:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._touched: set[int] = set()
        ledger.observers.append(self._observe)

    def _observe(self, old: Job, new: Job, spec: Spec) -> None:
        if (old.state in ENDED) != (new.state in ENDED):
            self._touched.add(spec.id)

    def review_new(self, first_spec: int) -> None:
        """Specs from this one on were just published with all their needs waiting."""
        rows = self._store.execute("SELECT DISTINCT +upstream FROM needs WHERE dependant >= ?", (first_spec,))
        self._touched.update(upstream for (upstream,) in rows)

    def settle(self) -> None:
        store = self._store
        while self._touched:
            self._ledger.write()
            touched, self._touched = self._touched, set()
            dependants: dict[int, str] = {}  # with where each stood before
            for upstream in touched:
                for need in self._distinct_needs(upstream):
                    if (status := self._range_status(*need[1:3])) == need[3]:
                        continue
                    alike = (*need, store.last_job)
                    where = "(upstream, first_job, last_job, status) = (?, ?, ?, ?) AND +dependant <= ?"
                    for (dependant,) in store.execute(f"SELECT dependant FROM needs WHERE {where}", alike):
                        if dependant not in dependants:
                            dependants[dependant] = self._status(dependant)
                    store.execute(f"UPDATE needs SET status = ? WHERE {where}", (status, *alike))
            for dependant in sorted(dependants):
                if self._status(dependant) != dependants[dependant]:
                    self._tell(store.spec(dependant))

    def _distinct_needs(self, upstream: int) -> list[tuple[int, int, int, str]]:
        """A sweep may have a great many dependants, nearly always on one range, so the index is hopped."""
        select, order = "SELECT upstream, first_job, last_job, status FROM needs", "ORDER BY 2, 3, 4 LIMIT 1"
        # One step for each column: given a row value, SQLite would walk through all that are equal.
        steps = (
            "first_job = ?2 AND last_job = ?3 AND status > ?4",
            "first_job = ?2 AND last_job > ?3",
            "first_job > ?2",
        )
        found = self._store.execute(f"{select} WHERE upstream = ? {order}", (upstream,)).fetchall()
        for need in found:
            for index, step in enumerate(steps):
                if following := self._store.execute(
                    f"{select} WHERE upstream = ?1 AND {step} {order}", need[: 4 - index]
                ).fetchone():
                    found.append(following)
                    break
        return found

    def _range_status(self, first: int, last: int) -> str:
        if self._store.first_in_state(UNSUCCESSFUL, first, last):
            return "broken"
        return "waiting" if self._store.first_in_state(UNFINISHED, first, last) else "met"

    def _status(self, spec: int) -> str:
        query = "SELECT 1 FROM needs WHERE dependant = ? AND status = ?"
        return next((each for each in ("broken", "waiting") if self._store.value(query, (spec, each))), "met")

    def obstacle(self, spec: int) -> tuple[str, Job | None]:
        """Whether the spec's needs are broken, waiting or met, and a job that is to blame."""
        status = self._status(spec)
        if status == "met":
            return status, None
        query = "SELECT first_job, last_job FROM needs WHERE dependant = ? AND status = ? LIMIT 1"
        need = self._store.execute(query, (spec, status)).fetchone()
        culprit = self._store.first_in_state(UNSUCCESSFUL if status == "broken" else UNFINISHED, *need)
        return status, self._store.job(culprit or need[0])

    def _tell(self, spec: Spec) -> None:
        status, culprit = self.obstacle(spec.id)
        reason = (
            f"job {culprit.id} ({culprit.name}) did not succeed" if culprit and status == "broken" else None
        )
        event = lifecycle.Dependencies(status, reason)
        self._ledger.apply_to_range(spec.first_job, spec.last_job, event, lambda job: not job.placed)
