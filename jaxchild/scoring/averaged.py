"""A run's seeds as one model, whose probability for each token is the mean of theirs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxchild.errors import InputError
from jaxchild.scoring.model_inputs import Ids, Images
from jaxchild.scoring.our_models import OurModels, by_groups


class _NoNetwork:
    """Stands where the loaded networks would, and refuses whatever needs one."""

    def __getattr__(self, name: str) -> Any:
        raise InputError("Seeds that are averaged give only losses. For the rest, use `run.ensemble()`.")


@dataclass(eq=False, repr=False, kw_only=True)
class Averaged(OurModels):
    """It has no seeds of its own, and so one row. `Run.averaged` makes it."""

    members: OurModels

    @classmethod
    def of(cls, members: OurModels) -> Self:
        if (count := len(members.seeds)) < 2:
            raise InputError("An ensemble needs a network with two seeds or more. Train more with --seeds.")
        shared = {each.name: getattr(members, each.name) for each in fields(members) if each.init}
        shared |= {"name": f"{count}-seed ensemble of {members.name}", "seeds": (), "_all_rows": ()}
        shared["cache"] = None
        # Only the mean is stored, not each seed's share of it.
        return cls(**shared, members=replace(members, cache=None))

    def parts(self) -> Iterator[Self]:
        yield self

    @by_groups
    def token_losses(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "1 sentence time"]:
        """Return minus the log of each id's mean probability, and 0 where the model predicts nothing."""
        # A running sum, so that memory does not grow with the number of seeds.
        log_sum, is_predicted = np.full(np.shape(ids), -np.inf), np.zeros(np.shape(ids), bool)
        for part in self.members.parts():
            for losses in part.token_losses(ids, images):
                log_sum, is_predicted = np.logaddexp(log_sum, -losses), is_predicted | (losses != 0)
        return np.where(is_predicted, math.log(len(self.members.seeds)) - log_sum, 0)[None]

    def _loaded(self, rows: Sequence[Any]) -> Iterator[Self]:
        yield replace(self, _group=_NoNetwork())
