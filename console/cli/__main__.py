"""How the console runs a verb."""

import signal

from jobdeck.console.cli.main import main

# The console interrupts its verbs, also when it was itself started with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
