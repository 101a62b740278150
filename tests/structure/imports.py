"""Finds which modules of a Rust crate use which others, from their source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# A module's names below its crate's root, which is ().
ModulePath = tuple[str, ...]
Graph = dict[ModulePath, set[ModulePath]]

NOT_CODE = re.compile(r'//[^\n]*|r#".*?"#|b?\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+(?:;| \{.*)", re.DOTALL)
USE = re.compile(r"\b(pub(?:\([^)]*\))?\s+)?use\s+([^;<]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass
class Module:
    # What each name that `use` brings in stands for.
    imported: dict[str, list[str]] = field(default_factory=dict)
    # The paths that its code needs. One that it only passes on with `pub use` is not among them.
    needs: list[list[str]] = field(default_factory=list)


def leaves(tree: str) -> Iterator[tuple[str, list[str]]]:
    """The names and paths of a `use` tree such as `a::{b, c::{self, d as e}}`."""
    prefixes: list[list[str]] = [[]]
    for text, end in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + [name for name in written.split("::") if name]
        if end == "{":
            prefixes.append(path)
            continue
        if written:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if end == "}":
            prefixes.pop()


def read_modules(file: Path, path: ModulePath = ()) -> dict[ModulePath, Module]:
    """A module and all below it, without their unit tests."""
    code = UNIT_TESTS.sub("", NOT_CODE.sub("", file.read_text()))
    body = USE.sub("", code)
    words = set(re.findall(r"(?<![\w:])\w+", body))
    module = Module(needs=[found.split("::") for found in PATH.findall(body)])
    for is_public, tree in USE.findall(code):
        for name, target in leaves(tree):
            module.imported[name] = target
            if not is_public or name in words:
                module.needs.append(target)
    modules = {path: module}
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for child in re.findall(r"\bmod (\w+);", code):
        for source in [folder / f"{child}.rs", folder / child / "mod.rs"]:
            if source.exists():
                modules |= read_modules(source, (*path, child))
    return modules


def home(names: list[str], start: ModulePath, modules: dict[ModulePath, Module]) -> ModulePath:
    """The module that defines what a path names. For another crate's item, that is `start`."""
    here = start
    for place, name in enumerate(names):
        if name == "crate":
            here = ()
        elif name == "super":
            here = here[:-1]
        elif (*here, name) in modules:
            here = (*here, name)
        elif name != "self":
            target = modules[here].imported.get(name)
            if target is None or target[0] == name:
                return here
            found = home(target + names[place + 1 :], here, modules)
            return start if found == here else found
    return here


def import_graph(root: Path) -> Graph:
    """For each module of the crate that starts in this file, the others that it uses."""
    modules = read_modules(root)
    return {
        path: {home(names, path, modules) for names in module.needs} - {path}
        for path, module in modules.items()
    }


def between_siblings(graph: Graph) -> Graph:
    """The same imports, where each folder stands for all that is in it, among its siblings."""
    lifted: Graph = {}
    for user, used in graph.items():
        for other in used:
            for depth, (own, theirs) in enumerate(zip(user, other, strict=False), 1):
                if own != theirs:
                    lifted.setdefault(user[:depth], set()).add(other[:depth])
                    break
    return lifted


def circle(graph: Graph) -> list[str]:
    """Some modules that use each other in a circle, or none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return ["::".join(path) or "crate" for path in reversed(error.args[1])]
    return []
