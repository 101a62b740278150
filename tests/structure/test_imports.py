"""No module of the workspace is in a circle of imports, and no folder is."""

from pathlib import Path

import pytest
from imports import between_siblings, circle, import_graph

WORKSPACE = Path(__file__).parents[2]
SOURCES = [*WORKSPACE.glob("*/src"), *WORKSPACE.glob("crates/*/src")]
ROOTS = sorted(root for src in SOURCES for name in ["lib.rs", "main.rs"] for root in src.glob(name))


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: str(root.relative_to(WORKSPACE)))
def test_imports_go_one_way(root):
    graph = import_graph(root)
    assert circle(graph) == []
    assert circle(between_siblings(graph)) == []


def crate(folder, **files):
    for name, code in files.items():
        file = folder / f"{name.replace('__', '/')}.rs"
        file.parent.mkdir(exist_ok=True)
        file.write_text(code)
    return import_graph(folder / "lib.rs")


@pytest.mark.parametrize(
    "code, is_circle",
    [
        ("use crate::{a::{self, A as Other}, C};", True),
        ("use crate::A;", True),
        ("fn f() { super::a::g() }", True),
        ('// use crate::A;\nconst TEXT: &str = "crate::A";', False),
        ("#[cfg(test)]\nmod tests {\n    use crate::A;\n}", False),
    ],
)
def test_a_circle_is_found_however_it_is_spelled(tmp_path, code, is_circle):
    root = "mod a; mod b; pub use a::A; pub use b::B;"
    assert bool(circle(crate(tmp_path, lib=root, a="use crate::B;", b=code))) == is_circle


def test_two_folders_are_a_circle_even_if_their_files_are_not(tmp_path):
    files = {"a__mod": "mod x; mod y;", "a__x": "use crate::b::B;", "a__y": ""}
    graph = crate(tmp_path, lib="mod a; mod b;", b="use crate::a::y::Y;", **files)
    assert not circle(graph) and circle(between_siblings(graph))
