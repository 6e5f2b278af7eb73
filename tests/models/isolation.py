"""Runs a function in a forked process, which needs no imports of its own and may crash or hang."""

import json
import os
import signal
import sys
import traceback

PATIENCE = 600  # Seconds, for each result that is remembered.


class Crash(Exception):
    """The function raised an exception, or its process died."""


def describe(error):
    """An exception in one line."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)
    place = f" (in {frames[-1].name})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}{place}"


def isolated(function, *arguments):
    """The function's result, which has to be JSON."""
    sys.stdout.flush()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            # Loaders draw progress bars there. An exception comes back through the pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            try:
                reply = {"result": function(*arguments)}
            except Exception as error:
                reply = {"error": describe(error)}
            with open(writing, "w") as pipe:
                json.dump(reply, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    reply = json.loads(text) if text else {"error": f"its process ended with status {status}"}
    if "error" in reply:
        raise Crash(reply["error"])
    return reply["result"]


def remembered(path, function, *arguments):
    """The function's result, from `path` if an earlier run left it there."""
    if not path.exists():
        if signal.alarm(0):
            signal.alarm(PATIENCE)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(function(*arguments)))
        partial.rename(path)
    return json.loads(path.read_text())
