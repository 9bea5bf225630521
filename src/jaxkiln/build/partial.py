"""Putting patched Python files and rebuilt libraries into the base's wheels."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxkiln.bazel import queries, rehearsal
from jaxkiln.bazel.watch import Meter
from jaxkiln.build.bazel_session import bazel_command, no_build_started
from jaxkiln.build.compilation import Compilation
from jaxkiln.model.findings import Finding
from jaxkiln.model.plan import Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches.trees import Tree
from jaxkiln.store.entry import BaseSet, NewWheel
from jaxkiln.upstream import members
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import replacing, write_atomically
from jaxkiln.wheels import label

log = logging.getLogger(__name__)

Rebuilt = Mapping[str, Mapping[str, Path]]  # wheel name -> member name -> the new file


def replace_members(
    plan: Plan, base: BaseSet, source: Tree, work: Workdir, rebuilt: Rebuilt
) -> list[NewWheel]:
    """Put the new members into the base's wheels. A wheel that gets no label is unchanged."""
    wheels = []
    labelled = [spec for spec in plan.native_wheels if spec.label]
    for spec, wheel in zip(plan.native_wheels, base.files, strict=True):
        new = dict(rebuilt.get(spec.name, {}))
        for file in (file for file in base.packed if file.wheel == spec.name):
            new[file.member] = work.stage / "members" / spec.name / file.member
            write_atomically(
                new[file.member], source.git.read(source.record.tree, file.path) or b""
            )
        if spec.label:
            wheel = label.relabel(wheel, spec, labelled, work.finished_wheels, new)
        wheels.append(NewWheel(wheel, tuple(sorted(new))))
    return wheels


class PartialCompilation(Compilation):
    """Bazel builds only the packed files that depend on a patched one, with build.py's options."""

    _rebuilt: Rebuilt

    @property
    def _base(self) -> BaseSet:
        assert self._facts.base
        return self._facts.base

    def _attempt(self) -> None:
        calls, specs = self._rehearse(), self._plan.native_wheels
        if len(calls) != len(specs):
            raise no_build_started(self._runner)
        self._check_overrides(calls)
        log.info("Asking Bazel what depends on %s", ", ".join(self._base.compiled))
        # Run all queries before compiling anything, so that a refusal comes at once.
        affected = [
            self._affected_members(*pair) for pair in zip(calls, self._base.files, strict=True)
        ]
        self._rebuilt = {
            spec.name: self._build(spec.name, call, found)
            for spec, call, found in zip(specs, calls, affected, strict=True)
            if found
        }

    def _finish(self) -> tuple[list[NewWheel], list[Finding]]:
        main, rebuilt = self._patched.main, self._rebuilt
        wheels = replace_members(self._plan, self._base, main, self._work, rebuilt)
        if rebuilt:
            return wheels, []
        notice = f"No library of these wheels depends on {', '.join(self._base.compiled)}."
        remedy = "nothing was compiled. GPU code is packed only by a build with --cuda."
        return wheels, [Finding("nothing-reached", "warning", notice, remedy)]

    def _affected_members(self, call: rehearsal.Call, wheel: Path) -> dict[str, tuple[str, str]]:
        """Map each member of the wheel that must be replaced to its Bazel target and output."""
        packed = [name for name in label.member_names(wheel) if not name.endswith("/")]
        packed = [name for name in packed if ".dist-info/" not in name]

        def outputs(names: Sequence[str], depending_on: Sequence[str] | None) -> dict[str, str]:
            escaped = sorted({queries.escaped(name) for name in names})
            pattern = "|".join([members.LIBRARY_NAME, *escaped])
            query = queries.outputs_named(call.targets, pattern, depending_on)
            return queries.targets_by_output(self._aquery(call, query), pattern)

        others = [members.output_name(name) for name in packed if not members.is_library(name)]
        if not (affected := outputs(others, self._base.compiled)):
            return {}
        names = [output.rpartition("/")[2] for output in affected]
        all_outputs = outputs(names, None)
        chosen = members.replacements(packed, all_outputs, all_outputs.keys() & affected)
        return {member: (all_outputs[output], output) for member, output in chosen.items()}

    def _build(
        self, wheel: str, call: rehearsal.Call, affected: Mapping[str, tuple[str, str]]
    ) -> dict[str, Path]:
        """Build the affected members of one wheel, and return the new file for each."""
        log.info("Compiling for %s: %s", wheel, ", ".join(sorted(affected)))
        targets = sorted({target for target, _ in affected.values()})
        meter, results = Meter(1, self._on_progress), list[str]()

        def read(line: str) -> None:
            meter.read(line)
            if line.startswith("  "):
                results.append(line.strip())

        listing = f"--show_result={len(targets)}"
        self._run(bazel_command(self._steps, call, "build", listing, *targets), "Bazel", read)
        files = {}
        for member, (target, output) in affected.items():
            # Use only files that this build listed: bazel-bin may hold an earlier build's.
            listed = next((path for path in results if path.endswith(f"bin/{output}")), None)
            if listed is None:
                problem = f"Bazel built {target}, and did not list {output} among the results."
                raise StepError("build-failed", problem, remedy="build with --native=source.")
            # Copy it now, because the next wheel may be built with other options.
            files[member] = self._work.stage / "members" / wheel / member
            with replacing(files[member]) as scratch:
                shutil.copyfile(self._work.source / listed, scratch)
        return files
