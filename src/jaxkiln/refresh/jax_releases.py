"""Rows for JAX's releases, from a git repository's tags and from the package index."""

import re
from collections.abc import Sequence
from dataclasses import asdict

from jaxkiln.config.table_merge import UNREAD, Row
from jaxkiln.index.client import Index, Link
from jaxkiln.model.checkout import Checkout, Feature, XlaArchive
from jaxkiln.model.findings import Finding
from jaxkiln.model.versions import numbers, series_of
from jaxkiln.refresh import published
from jaxkiln.refresh.changes import Changes, marked
from jaxkiln.source import archives, clone, contents
from jaxkiln.upstream import checkout as reader
from jaxkiln.upstream.releases import release_number
from jaxkiln.util.errors import InputError, StepError

TABLE = ("jax-releases", "release")
_EVERY_RELEASE_FROM = (0, 4, 13)  # the table has only a sample of the earlier ones
_FROM_BUILD_FILES = ("era", "bazel", "pythons", "features", "defaults", "xla")
_EXPECTED = ("commit", "python_min", *_FROM_BUILD_FILES)


def read_index(changes: Changes, index: Index) -> None:
    """Add the releases that the index has, as far as their source archives describe them."""
    releases = published.releases_of(index, "jax")
    if not releases:
        remedy = "check pip's index-url setting."
        raise InputError("unknown-ref", "It lists no release of jax.", remedy=remedy)
    known = {row.get("tag") for row in changes.rows(*TABLE)}
    for version, links in releases.items():
        archive = next((link for link in links if link.name.endswith(".tar.gz")), None)
        if archive and f"jax-v{version}" not in known and numbers(version) >= _EVERY_RELEASE_FROM:
            with changes.reading(archive.name):
                changes.offer(*TABLE, f"JAX {version}", _archive_row(index, version, archive))
    _read_support(changes, index, releases[next(reversed(releases))])


def read_tags(changes: Changes, source: str) -> None:
    """Add the releases that the repository has tags for, and fill in what the index could not."""
    git = clone.open_clone("jax")
    tags = clone.tags(git, source)
    versions = {v: tag for tag in tags if (v := release_number(tag)) and tag == f"jax-v{v}"}
    if not versions:
        remedy = "give --source a clone of JAX, and run `git fetch --tags` in it."
        raise InputError("no-releases", "It has no tag such as jax-v0.4.35.", remedy=remedy)
    rows = {row.get("tag"): row for row in changes.rows(*TABLE)}
    pins = {pin for row in changes.rows("jax-cuda", "hermetic") for pin in row["pins"]}
    for version in sorted((v for v in versions if numbers(v) >= _EVERY_RELEASE_FROM), key=numbers):
        row = rows.get(tag := versions[version], {})
        if row and not row.get(UNREAD) and row.get("cuda_rules") in (None, *pins):
            continue
        with changes.reading(f"the tag {tag}"):
            commit = clone.fetch(git, source, f"refs/tags/{tag}")
            if row.get("commit") not in (None, commit):
                changes.findings.append(_other_commit(tag, commit, row["commit"]))
                continue
            clone.download_missing(git, source, commit)
            checkout = contents.read_checkout(git, commit, "jax")
            changes.offer(*TABLE, f"JAX {version}", row_of(tag, commit, checkout))
            if (rules := checkout.cuda_rules) and rules.pin.commit not in pins:
                with changes.reading(f"the CUDA rules of {tag}"):
                    _read_hermetic_lists(changes, version, rules)


def row_of(tag: str, commit: str | None, checkout: Checkout) -> Row:
    """The row that `tables.releases` would turn back into this checkout."""
    row: Row = {
        "tag": tag,
        "commit": commit,
        "version": checkout.version,
        "jaxlib_version": checkout.jaxlib_version,
        "min_jaxlib": checkout.min_jaxlib,
        "era": checkout.era and checkout.era.value,
        "bazel": checkout.bazel,
        "python_min": checkout.python_min,
    }
    if checkout.era:
        xla, rules = checkout.xla, checkout.cuda_rules
        row |= {
            "pythons": sorted(checkout.pythons, key=lambda p: (p.endswith("-ft"), numbers(p))),
            "features": [feature.value for feature in Feature if feature in checkout.features],
            "rocm_tag": checkout.rocm_tag,
            "defaults": list(filter(None, (_as_table(asdict(d)) for d in checkout.defaults))),
            "xla": xla and _as_table(asdict(xla.pin)),
            "bzlmod": (xla and xla.is_module) or None,
            "cuda_rules": rules.pin.commit if rules and rules != xla else None,
        }
    return marked(row, _EXPECTED)


def _as_table(fields: Row) -> Row:
    return {k: list(v) if isinstance(v, tuple) else v for k, v in fields.items() if v}


def _other_commit(tag: str, tagged: str, released: str) -> Finding:
    evidence = f"The source has {tag} at {tagged:.9}, but the release is {released:.9}."
    remedy = "that tag was not read; give --source a clone with upstream's tags."
    return Finding("tag-differs", "warning", evidence, remedy)


def _archive_row(index: Index, version: str, link: Link) -> Row:
    git, (file, sha256) = clone.open_clone("jax"), index.fetch(link)
    tree = archives.imported(git, sha256) or archives.import_archive(git, file, sha256)
    commit = reader.archive_commit(contents.read_text(git, tree, "jax/version.py"))
    return row_of(f"jax-v{version}", commit, contents.read_checkout(git, tree, "jax"))


def _read_hermetic_lists(changes: Changes, version: str, rules: XlaArchive) -> None:
    file = archives.obtain(rules, offline=False)
    lists = file and reader.read_lists(archives.texts_named(file, reader.REDIST_VERSIONS_FILE))
    if not lists:
        problem = f"They have no {reader.REDIST_VERSIONS_FILE} in a form that jaxkiln knows."
        raise StepError("bad-archive", problem, remedy="upgrade jaxkiln.")
    row = {"pins": [rules.pin.commit], **_as_table(asdict(lists))}
    changes.offer("jax-cuda", "hermetic", f"CUDA versions that JAX {version} can download", row)


def _read_support(changes: Changes, index: Index, newest_jax: Sequence[Link]) -> None:
    """Record each release from which a CUDA plugin asks for a newer CUDA or cuDNN."""
    names = {r.name for r in published.requirements_of(index, published.linux_wheel(newest_jax))}
    for name in sorted(name for name in names if re.fullmatch(r"jax-cuda\d+-plugin", name)):
        major = numbers(name)[0]
        found: list[Row] = []
        rows = [r for r in changes.rows("jax-cuda", "support") if r.get("major") in (None, major)]
        last = max(rows, key=lambda row: ("major" in row, numbers(row["since"])))
        # Go back from the newest release, until one agrees with the table.
        for version, links in reversed(published.releases_of(index, name).items()):
            if numbers(version) <= numbers(last["since"]):
                break
            wheel = published.linux_wheel(links)
            cuda, cudnn = published.cuda_floors(published.requirements_of(index, wheel))
            if cuda and cudnn:
                row = {"since": version, "major": major, "cuda": series_of(cuda), "cudnn": cudnn}
                if _floors(row) == _floors(last):
                    break
                found.insert(0, row)
        for row in found:
            if _floors(row) != _floors(last):
                title = f"oldest CUDA {major} and cuDNN for JAX {row['since']}"
                changes.offer("jax-cuda", "support", title, last := row)


def _floors(row: Row) -> tuple[str, str]:
    return row["cuda"], row["cudnn"]
