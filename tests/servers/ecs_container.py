"""A task's container, played by a local process."""

import contextlib
import os
import signal
import subprocess
import time

import psutil

# What the wrapper asks of the AWS command line, with buckets as folders.
AWS_STAND_IN = """#!/bin/sh
[ "$1 $2 $3" = "s3 cp --only-show-errors" ] || exit 252
[ ! -e "$BUCKETS/denied" ] || { echo "An error occurred (AccessDenied)" >&2; exit 1; }
case $4 in
s3://*) cp "$BUCKETS/${4#s3://}" "$5" ;;
*) mkdir -p "$(dirname "$BUCKETS/${5#s3://}")" && cp "$4" "$BUCKETS/${5#s3://}" ;;
esac
"""


class Container:
    def __init__(self, folder, command, environment):
        (folder / "work").mkdir(parents=True)
        self.log = folder / "log"
        self.kill_at = None
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=folder / "work",
                env={"TMPDIR": str(folder), **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def exit_code(self):
        """None while it runs. As in Docker, all else ends with the main process."""
        if self._process.returncode is None:
            overdue = self.kill_at and time.monotonic() >= self.kill_at
            if not (overdue or os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                return None
            self.kill()
        code = self._process.returncode
        return 128 - code if code < 0 else code

    def stop(self, seconds):
        if self._process.returncode is None and not self.kill_at:
            os.kill(self._process.pid, signal.SIGTERM)
            self.kill_at = time.monotonic() + seconds

    def kill(self):
        if self._process.returncode is None:
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def lines(self):
        text = self.log.read_bytes().decode(errors="replace")
        *lines, rest = text.split("\n")
        return [*lines, rest] if rest and self._process.returncode is not None else lines
