"""The acceptance test runs each check in a process of its own, so that a crash or a hang loses no other."""

import getpass
import multiprocessing
import platform
import re
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jaxchild.errors import InputError

# The folders of a path that begins at a root or a drive. Their names may have spaces inside.
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:|~)?[/\\]+(?:[^\s/\\'\":]+(?: [^\s/\\'\":]+)*[/\\]+)+")
_SECONDS_TO_EXIT = 10


def isolated(
    check: Callable[..., dict[str, Any]], arguments: tuple[Any, ...], seconds: float
) -> dict[str, Any]:
    """Return the check's findings, with a `status`. Whatever stopped it is among their `problems`."""
    context, started = multiprocessing.get_context("spawn"), time.monotonic()
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(check, arguments, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            findings = receiver.recv()
            process.join(_SECONDS_TO_EXIT)
        else:
            findings = {"problems": [f"it was stopped after {seconds:.0f} s"], "ran_out_of_time": True}
    except EOFError:
        process.join()
        findings = {"problems": [f"its process ended with status {process.exitcode}"]}
    finally:
        process.kill()
        process.join()
    status = "failed" if findings["problems"] else "passed"
    return anonymous({"status": status, **findings, "elapsed_seconds": time.monotonic() - started})


def run_check(name: str, device: str, layout: str, *arguments: Any) -> dict[str, Any]:
    """Call a function of `checks`. Only the check's own process imports that module, and with it JAX."""
    import jax

    from experiments.acceptance import checks
    from jaxchild.training.hardware import Hardware, cache_compilations

    cache_compilations()
    hardware = Hardware.choose(device, layout)
    with jax.default_device(hardware.local_device):
        return getattr(checks, name)(hardware, *arguments)


def _report(check: Callable[..., dict[str, Any]], arguments: tuple[Any, ...], sender: Connection) -> None:
    try:
        sender.send(check(*arguments))
    except InputError as error:
        sender.send({"problems": [str(error)], "is_bad_input": True})
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        sender.send({"problems": [f"{type(error).__name__}: {error}"], "traceback": where})


def anonymous(findings: dict[str, Any]) -> dict[str, Any]:
    """Take folders, and the user's and the computer's names, out of the messages among `findings`."""
    names = {platform.node(), platform.node().partition(".")[0]}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.add(getpass.getuser())
    patterns = [rf"\b{re.escape(name)}\b" for name in sorted(names, reverse=True) if name]
    private = re.compile("|".join(patterns) or "$^")

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(each) for key, each in value.items()}
        if isinstance(value, list):
            return [cleaned(each) for each in value]
        return private.sub("NAME", _FOLDERS.sub(".../", value)) if isinstance(value, str) else value

    messages = ("problems", "skipped", "not_measured", "candidates")
    return {key: cleaned(value) if key in messages else value for key, value in findings.items()}
