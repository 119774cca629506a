"""A fleet of real hosts under random faults, checked against a ledger that the jobs write."""
