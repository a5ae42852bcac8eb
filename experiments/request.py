"""From the analyses' options to a request, which a run keeps so that a later evaluation adds to it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experiments.analyses import ANALYSES
from experiments.analyses.contract import Option, Request, RunOrPlan
from experiments.results.folder import DerivedFolder
from jaxchild.errors import DamagedFile, InputError, unknown_name
from jaxchild.files import read_versioned_json, write_versioned_json

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment

FORMAT = 3
_FILE = "request.json"
_COLLECTIONS = (list, tuple, dict)


def stored_options() -> list[Option]:
    return [option for analysis in ANALYSES for option in analysis.options]


def all_options() -> dict[str, Option]:
    """By name, with each one's qualifiers after it."""
    return {each.name: each for option in stored_options() for each in (option, *option.qualifiers)}


def parts() -> list[str]:
    """What `--skip` can leave out."""
    return [*(analysis.name for analysis in ANALYSES), "figures"]


def checked_parts(skip: Any) -> list[str]:
    for part in (skipped := several(skip)):
        if part not in parts():
            raise unknown_name("part to skip", part, parts())
    return skipped


def several(given: Any) -> list[Any]:
    """A list of what was given. One name or file stands for a list of it, and not for its letters."""
    if given is None:
        return []
    is_one = isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)


def read_request(given: Mapping[str, Any], of_file: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Read the options that were `given` by name, after those of a study's file. Bad input is refused."""
    known = all_options()
    if unknown := given.keys() - known:
        raise unknown_name("option", unknown.pop(), known)
    request: dict[str, Any] = {}
    for source in map(_only_given, (of_file, given)):
        for option in (each for each in stored_options() if each.name in source):
            # A qualifier on the command line also serves what the file names, unless the file has its own.
            _read_option(option, _only_given(given) | source, request)
        for name in source:
            users = [option for option in stored_options() if known[name] in option.qualifiers]
            if users and not any(option.key in request for option in users):
                flags = " or ".join(option.flag for option in users)
                raise InputError(f"{known[name].flag} applies to {flags}. Give that too.")
    return request


def check_usable(given: Mapping[str, Any], models: Sequence[RunOrPlan], subject: str) -> None:
    """Refuse an option, `given` by name, that none of these models can use. `subject` names them."""
    for analysis in ANALYSES:
        flags = [option.flag for option in analysis.options if option.name in _only_given(given)]
        if flags and all(reasons := [analysis.refusal(model) for model in models]):
            raise InputError(f"{subject}: {flags[0]} {reasons[0]}. Leave it out.")


def check_before_training(request: Request, experiments: Sequence["Experiment"], subject: str) -> None:
    check_usable({each.name: each.key in request for each in stored_options()}, experiments, subject)
    for experiment in experiments:
        for analysis in ANALYSES:
            analysis.check_before_training(experiment, usable_part(request, experiment))


def usable_part(request: Request, model: RunOrPlan) -> dict[str, Any]:
    """The request less the options that this model cannot use, for one of a study's conditions."""
    unusable = {option.key for each in ANALYSES if each.refusal(model) for option in each.options}
    return {key: value for key, value in request.items() if key not in unusable}


def recall(folder: DerivedFolder, newer: Request) -> Request:
    """A request joined to earlier ones. Options that repeat add to those, and the others replace them."""
    earlier = _earlier_request(folder)
    request = {**earlier, **newer}
    repeating = {"compare", *(each.key for each in stored_options() if each.repeats)}
    for key in repeating & earlier.keys() & newer.keys():
        old, new = earlier[key], newer[key]
        request[key] = old | new if isinstance(old, dict) else list(dict.fromkeys(old + new))
    return request


def remember(folder: DerivedFolder, request: Request) -> bool:
    """Store a request for later evaluations. Returns whether it held anything to keep."""
    kept = _remembered_part(request)
    write_versioned_json(folder.new_file(_FILE), {"format": FORMAT, **kept})
    return bool(kept)


def load_request(path: Path) -> dict[str, Any]:
    request = _remembered_part(read_versioned_json(path, "evaluation", FORMAT))
    del request["format"]
    try:
        # Format 1 has no checksum to show damage.
        for option in stored_options():
            option.of(request)
    except (KeyError, TypeError, AttributeError):
        raise DamagedFile(f"{path} is damaged.") from None
    return request


def _earlier_request(folder: DerivedFolder) -> Request:
    """Only the user can give it again, so its loss is refused."""
    path, was_given = folder.path / _FILE, folder.manifest.get("has_request")
    try:
        if path.exists():
            return load_request(path)
        if not was_given:
            return {}
    except DamagedFile:
        if was_given is False:
            return {}
    raise DamagedFile(
        f"{path} is damaged or missing. It held the suites and options that this run was given. "
        f"Restore it, or give them again to `jaxchild evaluate {folder.root} --fresh`."
    )


def _remembered_part(request: Request) -> dict[str, Any]:
    forgotten = {option.key for option in stored_options() if not option.is_remembered}
    return {key: value for key, value in _only_given(request).items() if key not in forgotten}


def _read_option(option: Option, given: Mapping[str, Any], request: dict[str, Any]) -> None:
    def value_of(each: Option) -> Any:
        return several(given.get(each.name)) if each.repeats else given.get(each.name)

    read = partial(option.read, **{each.name: value_of(each) for each in option.qualifiers})
    if not option.repeats:
        request[option.key] = read(value_of(option))
        return
    for entry in map(read, value_of(option)):
        if not isinstance(entry, dict):
            request[option.key] = list(dict.fromkeys([*request.get(option.key, ()), entry]))
            continue
        for name, content in entry.items():
            if request.setdefault(option.key, {}).setdefault(name, content) != content:
                cure = f"Rename the file or folder that you gave to {option.flag}."
                raise InputError(f"The name '{name}' is taken. {cure}")


def _only_given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None, False or empty. A number may be 0."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return {name: value for name, value in given.items() if not isinstance(value, _COLLECTIONS) or value}
