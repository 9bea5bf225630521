"""Which GPUs CUDA_VISIBLE_DEVICES selects. No I/O."""

import re
from collections.abc import Mapping, Sequence

VARIABLE = "CUDA_VISIBLE_DEVICES"


def select(setting: str, uuids: Sequence[str], mig_parents: Mapping[str, str]) -> list[int]:
    """The positions in `uuids` of the selected GPUs, in CUDA's order.

    An entry is an index, or a UUID or a unique prefix of one. An invalid entry, such as -1, ends
    the list. `mig_parents` maps the UUID of each MIG instance to that of its GPU.
    """
    found: list[int] = []
    for entry in (part.strip() for part in setting.split(",")):
        if entry.isdecimal():
            matches = [int(entry)] if int(entry) < len(uuids) else []
        elif old_mig := re.fullmatch(r"MIG-(GPU-[^/]+)/\d+/\d+", entry):
            matches = _starting_with(old_mig[1], uuids)
        elif entry.startswith("MIG-"):
            parents = [gpu for uuid, gpu in mig_parents.items() if uuid.startswith(entry)]
            matches = [uuids.index(parent) for parent in parents if parent in uuids]
        else:
            matches = _starting_with(entry, uuids) if entry.startswith("GPU-") else []
        if len(matches) != 1:
            break
        found += matches
    return list(dict.fromkeys(found))


def mig_parents(listing: str) -> dict[str, str]:
    """Map each MIG instance's UUID to its GPU's, from the output of `nvidia-smi -L`."""
    parents, gpu = {}, ""
    for uuid in re.findall(r"\(UUID: ([^)\s]+)\)", listing):
        if uuid.startswith("GPU-"):
            gpu = uuid
        else:
            parents[uuid] = gpu
    return parents


def _starting_with(prefix: str, uuids: Sequence[str]) -> list[int]:
    return [place for place, uuid in enumerate(uuids) if uuid.startswith(prefix)]
