"""`python -m mxcast` is the `mxcast` command."""

import signal
import sys

from . import _native

if __name__ == "__main__":
    # Python's handler would only note the signal, for a time when the command has finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(0 if _native.run_command(["mxcast", *sys.argv[1:]]) else 1)
