"""Downloading the objects that our clone lacks because a partial clone lacked them."""

import re
from collections.abc import Collection
from pathlib import Path

from jaxkiln.config import values
from jaxkiln.source import local_clone
from jaxkiln.util import process
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.git import Git

_FETCH = ("fetch", "--quiet", "--no-tags")
_MOST_BY_ID = 500  # with more, the command line would be too long for Windows


def promisor_urls(source: Path) -> list[str]:
    """The remotes from which a partial clone gets what it lacks."""
    pattern = r"^(remote\..*\.(promisor|url)|extensions\.partialclone)$"
    rows = Git(source).as_user("config", "--local", "--get-regexp", pattern).text.splitlines()
    settings = {key: value for key, _, value in (row.partition(" ") for row in rows)}
    urls = []
    for key, url in settings.items():
        if name := re.fullmatch(r"remote\.(.*)\.url", key):
            is_promisor = settings.get(f"remote.{name[1]}.promisor") == "true"
            if is_promisor or settings.get("extensions.partialclone") == name[1]:
                urls.append(url if values.is_url(url) else str((source / url).absolute()))
    return urls


def download_objects(clone: Git, url: str, commit: str, ids: Collection[str]) -> process.Result:
    """`ids` are objects of `commit`. A folder comes with all that is in it."""
    ways = [("--depth=1", "--", url, commit), ("--", url, *_everything())]
    if len(ids) <= _MOST_BY_ID:
        ways.insert(0, ("--", url, *ids))
    # In an empty repository, or git would tell the server that we have the commit already.
    with scratch_folder(clone.folder) as scratch:
        empty = local_clone.new_repository(scratch)
        for way in ways:  # not every server hands out an object by its id
            if (result := empty.as_user(*_FETCH, *way)).ok:
                with local_clone.opened(scratch) as store:
                    local_clone.copy_history(store, clone, [commit, *ids])
                break
    return result


def download_history(clone: Git, url: str, *refspecs: str) -> process.Result:
    """The objects of a fetch, with none sent as a difference from one that we seem to have."""
    with scratch_folder(clone.folder) as scratch:
        result = local_clone.new_repository(scratch).as_user(
            *_FETCH, "--update-shallow", "--", url, *refspecs
        )
        if result.ok:
            with local_clone.opened(scratch) as store:
                local_clone.copy_files(store, clone)
                local_clone.update_shallow(store, clone)
    return result


def _everything() -> list[str]:
    return [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags")]
