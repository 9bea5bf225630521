"""The command line that a build/build.py accepts, read from its syntax tree. Nothing is run."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jaxkiln.model.checkout import Era

_Names = dict[str, object]
_ARGPARSE_METHODS = (
    "add_argument",
    "add_argument_group",
    "add_mutually_exclusive_group",
    "add_parser",
)


@dataclass(frozen=True)
class Flag:
    needs_value: bool
    takes_value: bool
    choices: tuple[str, ...]


@dataclass(frozen=True)
class _Parser:
    subcommand: str


class CommandLine:
    """The flags and wheels of a build.py, found by tracing its code to each `add_argument`.

    Assignments, loops and calls are followed. `helpers` has the text of each module that build.py
    may import, by name.
    """

    def __init__(self, script: str, helpers: Mapping[str, str]) -> None:
        self.flags: dict[str, dict[str, Flag]] = {"": {}}  # by subcommand
        self._calling: set[ast.FunctionDef] = set()
        module, names = ast.parse(script), _Names()
        for name, text in helpers.items():
            names[name] = module_names = _Names()
            self._follow(ast.parse(text).body, module_names)
        self._follow(module.body, names)
        tables = (value for value in names.values() if isinstance(value, set))
        self.wheels: set[str] = {name for table in tables if "jaxlib" in table for name in table}
        self._strings = {str(n.value) for n in ast.walk(module) if isinstance(n, ast.Constant)}

    @property
    def era(self) -> Era:
        if "build" in self.flags:
            runs_packer = any(text.endswith(":build_wheel") for text in self._strings)
            return Era.SUBCOMMAND_RUN if runs_packer else Era.SUBCOMMAND_BUILD
        if "--cuda_path" not in self.flags[""]:
            return Era.HERMETIC_FLAGS
        return Era.PLUGIN_FLAGS if "--build_gpu_plugin" in self.flags[""] else Era.MONOLITHIC

    def _follow(self, nodes: Iterable[ast.AST], names: _Names) -> None:
        """Trace the statements, taking both branches of every condition."""
        for node in nodes:
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    names[node.name] = (node, names)
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    names[name] = self._value(value, names)
                case ast.For(ast.Name(name), items, body):
                    values = self._value(items, names)
                    for item in values if isinstance(values, list) else [None]:
                        names[name] = item
                        self._follow(body, names)
                case ast.expr():
                    self._value(node, names)
                case _:
                    self._follow(ast.iter_child_nodes(node), names)

    def _value(self, node: ast.expr | None, names: _Names) -> object:
        """Evaluate an expression, or None if it is unknown. A dict becomes the set of its keys."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names.get(name)
            case ast.Attribute(owner, name):
                module = self._value(owner, names)
                return module.get(name) if isinstance(module, dict) else None
            case ast.List(items) | ast.Tuple(items):
                return self._values(items, names)
            case ast.Dict(keys, values):
                parts = (self._value(k or v, names) for k, v in zip(keys, values, strict=True))
                return {key for p in parts for key in (p if isinstance(p, set) else [str(p)])}
            case ast.BinOp(left, ast.Add(), right):
                return _joined(self._values([left, right], names))
            case ast.JoinedStr(pieces):
                return _joined(self._values(pieces, names))
            case ast.FormattedValue(inner) | ast.Await(inner):
                return self._value(inner, names)
            case ast.Call():
                return self._call(node, names)
        return None

    def _values(self, nodes: Iterable[ast.expr], names: _Names) -> list[object]:
        values: list[object] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self._value(node, names))
            elif isinstance(items := self._value(node.value, names), list):
                values += items
        return values

    def _call(self, call: ast.Call, names: _Names) -> object:
        given = self._values(call.args, names)
        named = {word.arg or "": self._value(word.value, names) for word in call.keywords}
        if isinstance(call.func, ast.Attribute) and call.func.attr in _ARGPARSE_METHODS:
            owner = self._value(call.func.value, names)
            parser = owner if isinstance(owner, _Parser) else _Parser("")
            if call.func.attr == "add_parser":
                parser = _Parser(str(given[0] if given else named.get("name")))
            flags = self.flags.setdefault(parser.subcommand, {})
            if call.func.attr == "add_argument":
                flags.update(dict.fromkeys(map(str, given), _flag(named)))
            return parser
        if isinstance(found := self._value(call.func, names), tuple):
            function, outer = found
            if function not in self._calling:
                parameters = [parameter.arg for parameter in function.args.args]
                inner = outer | dict.fromkeys(parameters) | named
                inner.update(zip(parameters, given, strict=False))
                if function.args.vararg:
                    inner[function.args.vararg.arg] = given[len(parameters) :]
                self._calling.add(function)
                self._follow(function.body, inner)
                self._calling.remove(function)
        return None


def _joined(parts: list[object]) -> str | None:
    return "".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None


def _flag(settings: _Names) -> Flag:
    takes_value = settings.get("action") in (None, "store", "append", "extend")
    choices = settings.get("choices")
    return Flag(
        needs_value=takes_value and settings.get("nargs") not in ("?", "*"),
        takes_value=takes_value,
        choices=tuple(map(str, choices)) if isinstance(choices, list) else (),
    )
