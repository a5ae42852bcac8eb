"""Speakers' roles, in CHAT's terms."""

import re
import unicodedata
from functools import lru_cache

PARENTS = ("Mother", "Father", "Parent")
TARGET_CHILD = "Target_Child"
# ACLEW's scheme says that a speaker is an adult, but not which adult is a parent.
UNNAMED_ADULT = "Unnamed_Adult"
# Any of these may be a parent.
VAGUE_ROLES = (
    UNNAMED_ADULT,
    "Participant",
    "Adult",
    "Speaker",
    "Unidentified",
    "Uncertain",
    "Female",
    "Male",
)
ACLEW_CODE = re.compile(r"[FMU][AC]\d+|EE\d+")

_LABELS = {
    "Mother": ("m", "mot", "mom", "mum", "mother", "mommy", "mummy", "mama"),
    "Father": ("fat", "dad", "father", "daddy", "papa"),
    "Parent": ("parent",),
    TARGET_CHILD: ("chi", "child", "target child", "key child", "baby", "infant", "kchi"),
    # As recognisers of voice types call them.
    UNNAMED_ADULT: ("fem", "mal"),
    "Child": ("och",),
    "Investigator": ("inv", "investigator", "experimenter", "researcher"),
}
_ROLES = {label: role for role, labels in _LABELS.items() for label in labels}


@lru_cache(maxsize=2**12)
def role_of_label(label: str) -> str:
    """Return the role that a speaker's label implies, or "" if it implies none."""
    if ACLEW_CODE.fullmatch(label):
        return {"A": UNNAMED_ADULT, "C": "Child", "E": "Media"}[label[1]]
    words = unicodedata.normalize("NFKC", label).lower().replace("_", " ").strip("*:. ").split()
    return _ROLES.get(" ".join(words).removeprefix("the "), "")


def declared_role(role: str) -> str:
    """Return a stated role in CHAT's spelling. There, "Child" is another child than the target."""
    spelled = "_".join(role.split()).title()
    return spelled if spelled == "Child" else role_of_label(role) or spelled
