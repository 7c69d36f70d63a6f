"""Training longer: when final states are kept, and which folders can go on from them."""

import warnings

import numpy as np

from hrl_jax.core.describe import digest
from hrl_jax.core.errors import InputError
from hrl_jax.storage.folder import Folder
from hrl_jax.storage.manifest import Manifest, from_ranges
from hrl_jax.sweeps import sizing
from hrl_jax.sweeps.planning import header_of
from hrl_jax.sweeps.request import Request

_CHEAP_BYTES = 10**9
_CHEAP_SHARE = 0.1  # of the free disk


def keeps_states(request: Request, folder: Folder, asked: bool | None) -> bool:
    """By default they are kept if that is cheap, and the sweep says so if it is not."""
    if folder.temporary or asked is not None:
        return bool(asked) and not folder.temporary
    needed = len(request.seeds) * sum(sizing.state_bytes(key) * len(jobs) for key, jobs in request.compile_keys.items())
    cheap = needed <= min(_CHEAP_BYTES, _CHEAP_SHARE * folder.free_bytes())
    if not cheap:
        warnings.warn(
            f"the final states would take {sizing.in_units(needed)}, so they are not kept and these runs cannot be "
            "trained for longer; set keep_state (--keep-state) to keep them, or to false to leave out this warning",
            stacklevel=10,
        )
    return cheap


def check_trains_on(folder: Folder, stored: Manifest, asked: Manifest) -> None:
    """Refuses a larger budget unless every run of the folder can and will go on to it."""
    advice = "choose another out, with init to start from these agents"
    points = {digest(point.labels) for point in asked.settings}
    left_out = [f"the setting {point.labels}" for point in stored.settings if digest(point.labels) not in points]
    left_out += [f"seed {seed}" for seed in np.setdiff1d(from_ranges(stored.seeds), from_ranges(asked.seeds))[:1]]
    if left_out:
        raise InputError(
            f"a larger budget trains all of {folder.path} on, and this call leaves out {left_out[0]}; "
            f"ask for that too, or {advice}"
        )
    if any(header and header.complete and not header.kept for header in (header_of(folder, b) for b in stored.blocks)):
        raise InputError(
            f"{folder.path} ended at {stored.protocol.size:,} {stored.protocol.unit} without keeping its final "
            f"states (keep_state), so it cannot train on; {advice}"
        )
