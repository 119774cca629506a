"""The argument is the spool folder, and stdin has the login's settings as JSON."""

import json
import sys

from .daemon import run
from .spool import Spool

if __name__ == "__main__":
    run(Spool(sys.argv[1]), json.load(sys.stdin))
