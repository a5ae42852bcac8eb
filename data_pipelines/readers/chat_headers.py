"""The headers of a CHAT transcript: who speaks, which child it is about, and that child's age."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from data_pipelines.options import Options
from data_pipelines.readers.ages import birth_months, chat_age, file_name_age, is_named_for_an_age
from data_pipelines.records import Log
from data_pipelines.roles import TARGET_CHILD, declared_role, role_of_label
from jaxchild.data.subsets import name_key


@dataclass(slots=True)
class Tier:
    line: int
    label: str
    text: str


@dataclass
class Headers:
    roles: dict[str, str] = field(default_factory=dict)
    child: str = ""
    child_facts: tuple[str, ...] = ()
    age_months: float | None = None
    born: tuple[float, float] | None = None
    language: str = ""


def read_headers(
    tiers: Sequence[Tier], name: str, path: PurePosixPath, options: Options, log: Log
) -> Headers:
    """Read the headers. Where they do not give the child or the age, the transcript's `path` may."""
    headers = Headers()
    names: dict[str, str] = {}
    identities: dict[str, tuple[int, list[str]]] = {}
    others = {tier.label: tier for tier in tiers if tier.label[0] == "@"}
    for tier in tiers:
        if tier.label == "@participants":
            for code, *rest in filter(None, map(str.split, tier.text.split(","))):
                headers.roles.setdefault(
                    code.upper(), declared_role(rest[-1]) if rest else role_of_label(code)
                )
                names[code.upper()] = " ".join(rest[:-1])
        elif tier.label == "@id":
            fields = [part.strip() for part in tier.text.split("|")]
            if len(fields) < 8:
                log.damaged(name, tier.line, "@ID has too few fields.", "It is ignored.")
                continue
            identities[fields[2].upper()] = (tier.line, fields)
            if fields[7]:
                headers.roles[fields[2].upper()] = declared_role(fields[7])
    if "@languages" in others:
        headers.language = re.split(r"[,\s]", others["@languages"].text)[0].lower()

    targets = _choose_targets(headers.roles, names, _child_folder(path), options)
    headers.child = " & ".join(targets.values()) or _child_folder(path)
    if (target := next(iter(targets), "")) in identities:
        line, fields = identities[target]
        birth, date = others.get(f"@birth of {target.lower()}"), others.get("@date")
        headers.child_facts = (fields[1], fields[4].lower(), birth.text if birth else "")
        headers.age_months = chat_age(fields[3])
        headers.born = birth_months(date.text, fields[3]) if date else None
        if fields[3] and headers.age_months is None:
            problem = f"the age '{fields[3]}' is not years;months.days."
            log.damaged(name, line, problem, "The age is left unknown.")
            return headers
    # With several children, the file is named for CHI.
    is_named_for_child = target == "CHI" or "CHI" not in headers.roles
    if headers.age_months is None and is_named_for_child and (age := file_name_age(path.stem)) is not None:
        headers.age_months = age
        log.note("Where the headers give no age, it is read from the file's name as YYMMDD.")
    return headers


def _choose_targets(
    roles: dict[str, str], names: dict[str, str], folder: str, options: Options
) -> dict[str, str]:
    """Return the names, by code, of the children whose input this is. The first gives the age."""
    codes = [code for code, role in roles.items() if role == TARGET_CHILD]
    candidates = codes or [code for code, role in roles.items() if role == "Child"]
    candidates.sort(key=lambda code: code != "CHI")
    # TalkBank often leaves the name out and keeps one folder for each child.
    named = {
        code: names.get(code) or (code if code != "CHI" and candidates[1:] else folder) for code in candidates
    }
    wanted = set(map(name_key, options.children))
    if chosen := [code for code in candidates if name_key(named[code]) in wanted]:
        codes = chosen
    elif not codes and (len(candidates) == 1 or "CHI" in candidates):
        codes = candidates[:1]
    for code in candidates:  # to the child that was chosen, the other is one more speaker
        roles[code] = TARGET_CHILD if code in codes else "Child"
    return {code: named[code] for code in candidates if code in codes}


def _child_folder(path: PurePosixPath) -> str:
    return next((folder.name for folder in path.parents if not is_named_for_an_age(folder.name)), "")
