"""Which CUDA and cuDNN versions a revision's Bazel rules can download."""

import json
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict

from jaxkiln.config import paths, tables
from jaxkiln.model.checkout import Checkout, HermeticLists, XlaArchive
from jaxkiln.model.common import Project
from jaxkiln.model.request import Request
from jaxkiln.source import contents, pinned_archive
from jaxkiln.upstream.checkout import has_hermetic_cuda
from jaxkiln.upstream.hermetic import FILE_NAME, read_lists
from jaxkiln.util.errors import KilnError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

_SECONDS_AFTER_FAILURE = 3600  # or each build on a host with no route would wait for it again

Trees = Mapping[Project, tuple[Git, str]]


def lists_for(
    request: Request,
    checkout: Checkout,
    *,
    trees: Trees | None = None,
    touched: Collection[str] = (),
    may_download: bool = False,
) -> HermeticLists | None:
    """From the patched `trees`, else from our tables, else from the archive that the tree pins.

    None where something may have changed them unseen. `touched` holds what patches change.
    """
    rules, trees = checkout.cuda_rules, trees or {}
    if not (checkout.era and has_hermetic_cuda(checkout.era)):
        return None
    if any(option.startswith("--override_") for option in request.bazel_options):
        return None
    main = trees.get(checkout.project)
    if main and (found := _in_tree(*main)):
        return found
    if rules is None:
        return None
    if "xla" in trees and rules == checkout.xla:
        return _in_tree(*trees["xla"])
    own_patches = (contents.read_text(*main, path) for path in rules.patches if main)
    if any(FILE_NAME in text for text in (*touched, *own_patches)):
        return None
    known = tables.hermetic_lists().get(rules.pin.commit)
    return known if known and known.exact else _in_archive(rules, may_download) or known


def _in_tree(git: Git, tree: str) -> HermeticLists | None:
    files = (p for p in contents.list_entries(git, tree) if p.rpartition("/")[2] == FILE_NAME)
    return read_lists(contents.read_text(git, tree, path) for path in files)


def _in_archive(rules: XlaArchive, may_download: bool) -> HermeticLists | None:
    memo = paths.caches() / "hermetic" / f"{rules.pin.commit}-{rules.pin.sha256}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        known = json.loads(memo.read_text("utf-8"))
        return known and HermeticLists(tuple(known["cuda"]), tuple(known["cudnn"]))
    failed = memo.with_suffix(".failed")
    if failed.exists() and time.time() - failed.stat().st_mtime < _SECONDS_AFTER_FAILURE:
        may_download = False
    try:
        file = pinned_archive.at_hand(rules)
        file = file or (pinned_archive.obtain(rules, offline=False) if may_download else None)
    except KilnError as error:  # Bazel may know another way to it, such as a --distdir
        log.warning("%s", error.message)
        write_atomically(failed, "")
        return None
    lists = read_lists(pinned_archive.texts_named(file, FILE_NAME)) if file else None
    if file and may_download:
        write_atomically(memo, json.dumps(lists and asdict(lists)))
    return lists
