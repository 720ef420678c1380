"""The option `frozen`, read as whole blocks and masks of single entries."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from emlab.compute.arrays import Array
from emlab.models import Model
from emlab.parameters.spaces import COVARIANCE

_ENTRY = re.compile(r"(?P<block>.+)\[(?P<index>\s*(\d+|:)\s*(,\s*(\d+|:)\s*)*)\]")


def read_frozen(model: Model, frozen: Any) -> tuple[frozenset[str], dict[str, Array]]:
    """The blocks that are frozen whole, and a mask for each that is frozen in part.

    `frozen` lists names of blocks, or of entries as in a summary, where an index may also be ":"
    or be left off the end. Or it maps blocks to masks.
    """
    if frozen is None or (isinstance(frozen, tuple) and not frozen):
        return frozenset(), {}
    blocks = model.parameters()
    masks = {name: np.zeros(block.shape, bool) for name, block in blocks.items()}
    if isinstance(frozen, Mapping):
        for name, mask in frozen.items():
            own = _block(masks, name, name)
            own[...] = _checked_mask(name, mask, own.shape)
    else:
        listed = isinstance(frozen, Iterable) and not isinstance(frozen, str)
        for name in frozen if listed else [frozen]:
            if name is not None:
                _mark(model, masks, str(name))
    _mark_copies(model, masks)
    whole = frozenset(name for name, mask in masks.items() if mask.all())
    _check_derived(model, masks, whole)
    return whole, {name: mask for name, mask in masks.items() if mask.any() and name not in whole}


def _block(masks: dict[str, Array], name: Any, given: Any) -> Array:
    """A block's mask. A logit also goes by the name of the probabilities that it stands for."""
    if f"{name}.coefficients" in masks:
        return masks[f"{name}.coefficients"]
    if name not in masks:
        first = next(iter(masks))
        raise ValueError(
            f"frozen holds {given!r}; choose among {', '.join([*masks, 'emission'])}, or an entry "
            f"such as '{first}[{','.join('0' * masks[first].ndim)}]'"
        )
    return masks[name]


def _checked_mask(name: str, mask: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(mask)
    # A column's axis of size one may be left out, as in the block itself.
    fits = array.ndim == 0 or array.shape + (1,) * (len(shape) - array.ndim) == shape
    if array.dtype != bool or not fits:
        raise ValueError(f"frozen[{name!r}] must be True, False, or booleans of shape {shape}")
    return array.reshape(shape) if array.ndim else array


def _mark(model: Model, masks: dict[str, Array], name: str) -> None:
    if name == "emission":
        for own in model.emission.spaces():
            masks[own][...] = True
    elif (entry := _ENTRY.fullmatch(name)) is None:
        _block(masks, name, name)[...] = True
    else:
        mask = _block(masks, entry["block"], name)
        index = tuple(slice(None) if ":" in i else int(i) for i in entry["index"].split(","))
        try:
            mask[index] = True
        except (IndexError, OverflowError):
            raise ValueError(
                f"frozen holds {name!r}, but {entry['block']} has shape {mask.shape}; "
                "indices count from 0"
            ) from None


def _mark_copies(model: Model, masks: dict[str, Array]) -> None:
    """One parameter may stand in several entries: across a diagonal, or in every state."""
    for name, space in model.spaces().items():
        if space is COVARIANCE:
            masks[name] |= masks[name].swapaxes(-1, -2)
    for name, shared in model.shared_entries().items():
        masks[name] |= shared & masks[name].any(axis=0)


def _check_derived(model: Model, masks: dict[str, Array], whole: frozenset[str]) -> None:
    derived = {name for name in model.dynamics.derived if masks[name].any()}
    if derived and (moving := model.dynamics.spaces().keys() - whole - {*model.dynamics.derived}):
        raise ValueError(
            f"frozen holds {min(derived)}, which this chain derives from {min(moving)}; "
            "freeze both or neither"
        )
