"""Variables that are meant for some other program, and that Python or a library of ours would take for its own.

A wrapper is started with its server's environment, and must pass that on whole. So the variables stay, and only their
effect on this process is undone. This runs before any library is imported.
"""

import os
import sys
import warnings
from contextlib import suppress

_OTEL_PLUGINS = ("OTEL_PROPAGATORS", "OTEL_PYTHON_CONTEXT", "OTEL_PYTHON_METER_PROVIDER", "OTEL_PYTHON_TRACER_PROVIDER")


def disregard() -> None:
    _restore_locale()
    if os.environ.get("PYTHONPATH"):
        _search_last(os.environ["PYTHONPATH"])
    if os.environ.get("PYTHONWARNINGS"):  # it can make a library's warning an error
        warnings.simplefilter("ignore")


def disregard_plugins() -> None:
    """For all but a launcher, which loads no library."""
    if any(name in os.environ for name in _OTEL_PLUGINS):
        _load_opentelemetry_without_plugins()


def _restore_locale() -> None:
    """Python sets `LC_CTYPE` where the locale is C, and a server would inherit that. Linux still has what we got."""
    if sys.platform != "linux":
        return
    with suppress(OSError), open("/proc/self/environ", "rb") as original:
        given = [each for each in original.read().split(b"\0") if each.startswith(b"LC_CTYPE=")]
        os.environ.pop("LC_CTYPE", None)
        if given:
            os.environb[b"LC_CTYPE"] = given[0].removeprefix(b"LC_CTYPE=")


def _search_last(python_path: str) -> None:
    """A server's own `queue.py`, or its older pydantic, must not stand in for ours. Unless we are installed there."""
    theirs = {os.path.abspath(each) for each in python_path.split(os.pathsep)}
    ours = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir, os.pardir))
    if ours not in theirs:
        sys.path.sort(key=lambda each: each in theirs)


def _load_opentelemetry_without_plugins() -> None:
    """The MCP SDK imports it, and that fails if a variable names a plugin that is not installed, such as `b3`."""
    named = {name: os.environ.pop(name) for name in _OTEL_PLUGINS if name in os.environ}
    try:
        from opentelemetry import metrics, propagate, trace  # noqa: F401

        metrics.set_meter_provider(metrics.NoOpMeterProvider())
        trace.set_tracer_provider(trace.NoOpTracerProvider())
    finally:
        os.environ.update(named)
