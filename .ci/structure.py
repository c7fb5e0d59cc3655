#!/usr/bin/env python3
"""Checks the rules about the source's structure that clippy cannot. Paths limit the report to those files.

- A folder in `src` imports only the folders before it in LAYERS.
- The files inside a folder do not import each other in a circle. A re-export counts as the file that defines it.
- No statement binds or assigns a tuple of values that it has just put together.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    "model config protocols turn store documents render notify activity accounts providers relay fanout actors "
    "cluster conversations server gateway sim bench cli"
).split()
ROOT = Path(__file__).parent.parent

Module = tuple[str, ...]


def module_of(file: Path) -> Module:
    parts = file.relative_to(ROOT / "src").with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


FILES = {module_of(file): file for file in sorted((ROOT / "src").rglob("*.rs")) if file.stem not in ("tests", "main")}


def code_of(module: Module) -> str:
    """The module's source without its comments and its inline tests."""
    source = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", FILES[module].read_text())[0]
    return re.sub(r"^\s*//.*", "", source, flags=re.M)


def expand(tree: str) -> list[Module]:
    """Turns `a::{b, c::d}` into the paths `a::b` and `a::c::d`."""
    tree = re.sub(r" as \w+|\s", "", tree)
    while innermost := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        paths = [innermost[1] + name for name in innermost[2].split(",") if name]
        tree = tree.replace(innermost[0], ",".join(paths), 1)
    return [tuple(part for part in path.split("::") if part != "self") for path in tree.split(",") if path]


def absolute(path: Module, module: Module) -> Module | None:
    """None for a path into another crate."""
    if path[0] == "crate":
        return path[1:]
    if path[0] != "super":
        return module + path if module + path[:1] in FILES else None
    while path and path[0] == "super":
        module = module[:-1]
        path = path[1:]
    return module + path


def used_paths(module: Module, pattern: str) -> Iterator[Module]:
    for tree in re.findall(pattern, code_of(module), flags=re.M):
        for path in expand(tree):
            if found := absolute(path, module):
                yield found


REEXPORTS = {
    (*module, path[-1]): path for module in FILES for path in used_paths(module, r"^(?:pub\S* )?use ([^;]+);")
}


def defining_module(path: Module) -> Module:
    length = max(length for length in range(len(path) + 1) if path[:length] in FILES)
    target = REEXPORTS.get(path[: length + 1])
    if target and length < len(path):
        return defining_module(target + path[length + 1 :])
    return path[:length]


def imports(module: Module) -> set[Module]:
    declared = used_paths(module, r"^\s*use ([^;]+);")
    inline = used_paths(module, r"(?<!use )(?<![:\w])((?:crate|super)(?:::\w+)+)")
    return {defining_module(path) for path in [*declared, *inline]} - {module, ()}


IMPORTS = {module: imports(module) for module in FILES if module}


def reachable(start: Module) -> set[Module]:
    found: set[Module] = set()
    waiting = [start]
    while waiting:
        new = {other for other in IMPORTS[waiting.pop()] if other[0] == start[0]} - found
        found |= new
        waiting += new
    return found


def problems() -> Iterator[str]:
    for module, imported in IMPORTS.items():
        for folder in {other[0] for other in imported}:
            if LAYERS.index(folder) > LAYERS.index(module[0]):
                yield f"{FILES[module].relative_to(ROOT)}: `{module[0]}` may not import `{folder}`"
    reach = {module: reachable(module) for module in IMPORTS}
    circles = {frozenset(other for other in reach[module] if module in reach[other]) for module in reach}
    for circle in filter(None, circles):
        yield "an import circle: " + " ".join(sorted(str(FILES[module].relative_to(ROOT)) for module in circle))
    tuple_binding = re.compile(r"^ *(?:let )?\([^=;{}]*,[^=;{}]*\)(?:: [^=;]+)? =\s+\((?=[^;]*,[^;]*\);)", re.M)
    for file in sorted([*(ROOT / "src").rglob("*.rs"), *(ROOT / "tests").rglob("*.rs")]):
        source = file.read_text()
        for found in tuple_binding.finditer(source):
            line = source.count("\n", 0, found.start()) + 1
            yield f"{file.relative_to(ROOT)}:{line}: give each value its own statement"


if __name__ == "__main__":
    wanted = sys.argv[1:] or [""]
    report = [problem for problem in problems() if any(path in problem for path in wanted)]
    sys.exit("\n".join(report) or None)
