"""`jaxchild accept`. This process never starts JAX, so that each part has the device to itself."""

import getpass
import platform
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import options
from experiments.benchmark import Worker, WorkerError, share_gpu_memory
from jaxchild.commands import check_output_file, run_command
from jaxchild.errors import InputError
from jaxchild.files import write_json
from jaxchild.runs.folder import package_versions

_FORMAT = 1
_OUT = Path("acceptance.json")
_SEEDS, _SEEDS_ON_CPU = 100, 12
# This share of --minutes is kept back for each required part that is still to come.
_RESERVED_SHARE = 0.15
_LEAST_SECONDS_FOR_AN_EXTRA = 60
_CPU_NOTE = "This is a CPU, so the sizes are small, and the speeds say nothing of a GPU or TPU."
_RUN_CHECK = "experiments.acceptance.checks:run"
# The folders of a path that begins at a root or a drive. Their names may have spaces inside.
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:|~)?[/\\]+(?:[^\s/\\'\":]+(?: [^\s/\\'\":]+)*[/\\]+)+")


def accept(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the findings.")] = _OUT,
    seeds: Annotated[
        int | None, typer.Option(min=2, help="Seeds of the run with a report. [default: 100, or 12 on a CPU]")
    ] = None,
    minutes: Annotated[float, typer.Option(min=0.1, max=600, help="Stop within this time.")] = 20,
    device: options.Device = "auto",
    layout: options.Layout = "padded",
) -> None:
    """Check that this machine trains correctly, time it beside PyTorch, and write one file to send us."""
    check_output_file("--out", out)
    share_gpu_memory()
    end = time.monotonic() + 60 * minutes
    machine = isolated(_RUN_CHECK, ("machine", device, layout), 60 * minutes)
    if machine.get("is_bad_input"):
        raise InputError(machine["problems"][0])
    on_cpu = machine.get("platform") == "cpu"
    print(machine.get("devices") or f"The devices did not start: {machine['problems'][0]}")
    print(_CPU_NOTE + "\n" if on_cpu else "", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        required: dict[str, tuple[Any, ...]] = {
            "parity": ("parity",),
            "repeat": ("repeat",),
            "speed in float32": ("speed", "float32"),
            "end to end": ("end_to_end", seeds or (_SEEDS_ON_CPU if on_cpu else _SEEDS), Path(folder, "run")),
        }
        precisions = () if on_cpu else ("bfloat16", "tensorfloat32")
        planned = required | {f"speed in {precision}": ("speed", precision) for precision in precisions}
        parts: dict[str, Any] = {name: {"status": "not run", "problems": []} for name in planned}
        findings = {
            "format": _FORMAT,
            "passed": False,
            "note": _CPU_NOTE if on_cpu else None,
            "system": f"{platform.system()} {platform.machine()}",
            "versions": package_versions(),
            "machine": machine,
            "parts": parts,
        }
        write_json(out, findings)
        for place, (name, (check, *arguments)) in enumerate(planned.items()):
            reserved = max(len(required) - 1 - place, 0) * _RESERVED_SHARE * 60 * minutes
            seconds = end - time.monotonic() - reserved
            if name in required or seconds >= _LEAST_SECONDS_FOR_AN_EXTRA:
                parts[name] = isolated(_RUN_CHECK, (check, device, layout, *arguments), max(seconds, 1))
            if name not in required and parts[name].get("ran_out_of_time"):
                parts[name]["status"] = "not run"
            statuses = [part["status"] for part in parts.values()]
            findings["passed"] = set(statuses[: len(required)]) == {"passed"} and "failed" not in statuses
            write_json(out, findings)
            print(f"{name}: {parts[name]['status']}", *_summary(parts[name]), sep="\n  ", flush=True)
    print(f"\n{'Passed' if findings['passed'] else 'FAILED'}. The findings are in {out}.")
    print("That file holds no speech, paths or names, so you may send it to us as it is.")
    if not findings["passed"]:
        raise typer.Exit(1)


def isolated(function: str, arguments: tuple[Any, ...], seconds: float) -> dict[str, Any]:
    """Return a `Worker`'s findings, with a `status`. Whatever stopped it is among their `problems`."""
    started = time.monotonic()
    try:
        with Worker(function, *arguments) as worker:
            findings = worker.receive(seconds)
    except WorkerError as error:
        findings = {"problems": [str(error)], **error.details}
    status = "failed" if findings["problems"] else "passed"
    return anonymous({"status": status, **findings, "elapsed_seconds": time.monotonic() - started})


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


def _summary(part: Mapping[str, Any]) -> Iterator[str]:
    yield from part["problems"]
    if part["status"] == "not run" or part.get("ran_out_of_time"):
        yield "Give it more time with --minutes. What has been compiled is kept."
    for label, errors in part.get("errors", {}).items():
        yield f"{label}: losses within {errors['loss_error']:.0e}, weights {errors['weight_error']:.0e}"
    for each in part.get("candidates", ()):
        seconds, chosen = each["seconds_per_step"], " (chosen)" if each["is_chosen"] else ""
        outcome = each["problem"] or f"{1000 * seconds:.3g} ms a step of {part['seeds']} seeds"
        yield f"{each['name']}: {outcome}{chosen}"
    for name, speed in part.get("seed_steps_per_second", {}).items():
        yield f"{name}: " + (f"{speed:,.0f} seed-steps/s" if speed else part["not_measured"][name])
    if "parts" in part:
        times = ", ".join(f"{name} {each['seconds']:.1f} s" for name, each in part["parts"].items())
        yield f"{part['seeds']} seeds on the SYNTHETIC demo corpus: {times}"
        yield from (f"Skipped. {notice}" for notice in part["skipped"])


if __name__ == "__main__":
    run_command(accept)
