"""Matching the names of a frame's columns to those that a model was fitted to."""

import re
from collections.abc import Sequence
from typing import Any


def order_by_name(given: Sequence[Any], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted column is among those given; None if they are to go by position.

    Letter case and spacing count only where they tell columns apart. Unknown names go by position,
    but not if a known name shows that the positions have changed.
    """
    given = list(given)
    if len(given) != len(wanted):
        return None
    order = [_place(name, given, wanted) for name in wanted]
    if len(set(found := [place for place in order if place is not None])) == len(wanted):
        return found
    known = list(map(_plain, wanted))
    for place, name in enumerate(given):
        respelt = _plain(name) in known and _plain(name) != known[place]
        if respelt or (name in wanted and name != wanted[place]):
            raise ValueError(
                f"the data have columns {given} but the model has {list(wanted)}, so {name!r} is "
                "in another place and the rest do not all match; give the columns the model's names"
            )
    return None


def _place(name: str, given: list[Any], wanted: Sequence[str]) -> int | None:
    """The one given column that has this name, exactly if possible."""
    places = [i for i, other in enumerate(given) if other == name]
    if not places:
        spare = [i for i, other in enumerate(given) if other not in wanted]
        places = [i for i in spare if _plain(given[i]) == _plain(name)]
    return places[0] if len(places) == 1 else None


def _plain(name: Any) -> str:
    """Without case or spacing, which is also written with underscores, hyphens or dots."""
    return re.sub(r"[\s_.\-\ufeff]", "", str(name)).casefold()
