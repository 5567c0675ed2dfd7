"""Fails if the top-level modules of any crate import each other in a circle."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
CRATES = ["sdk/core", "connectors", "shuffle/*", "streaming", "cli", "engines/*", "examples"]


def code_of(file: Path) -> str:
    """Without comments, whose links may point anywhere."""
    return re.sub(r"//.*", "", file.read_text())


def first_names(tree: str) -> list[str]:
    """`a` and `c`, of `{a::{x, y}, c}`."""
    inner = tree.removeprefix("{")
    while (flatter := re.sub(r"\{[^{}]*}", "", inner)) != inner:
        inner = flatter
    return re.findall(r"(?:^|,)\s*(\w+)", inner)


def imports(source: Path) -> dict[str, set[str]]:
    """What each top-level module names through `crate::`, with the root's re-exports traced to their modules."""
    modules = {path.stem for path in source.iterdir() if path.stem not in ("lib", "bin")}
    exports = re.findall(r"^pub use (?:self::)?(\w+)::([^;]+);", code_of(source / "lib.rs"), re.MULTILINE)
    homes = {name: module for module, names in exports for name in re.findall(r"\w+", names)}

    def named_by(module: str) -> Iterator[str]:
        for file in [*source.glob(f"{module}.rs"), *source.glob(f"{module}/**/*.rs")]:
            for tree in re.findall(r"\bcrate::(\{[^;]*|\w+)", code_of(file)):
                yield from (name if name in modules else homes.get(name, "") for name in first_names(tree))

    return {module: set(named_by(module)) & modules - {module} for module in modules}


def circle_in(source: Path) -> list[str]:
    try:
        TopologicalSorter(imports(source)).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> None:
    sources = [lib.parent for crate in CRATES for lib in ROOT.glob(f"{crate}/src/lib.rs")]
    found = [f"{source.relative_to(ROOT)}: {' imports '.join(circle)}" for source in sources if (circle := circle_in(source))]
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main()
