"""What a release promises beside its Rust items: features, commands and flags, as lines of text."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

COMMANDS = ["overhand", "overhand-sql", "overhand-cluster"]
# An argument, a flag or a subcommand in `-h`, and then its description.
ENTRY = re.compile(r"^ {2,6}(?P<entry>\S.*?)(?: {2,}(?P<text>.*))?$")


def output_of(*command: str | Path, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def packages(checkout: Path) -> Iterator[str]:
    metadata = json.loads(output_of("cargo", "metadata", "--no-deps", "--format-version=1", folder=checkout))
    for package in metadata["packages"]:
        if package["publish"] == []:
            continue
        name, features = package["name"], package["features"]
        yield f"package {name} is in {Path(package['manifest_path']).parent.relative_to(metadata['workspace_root'])}"
        yield from (f"package {name} installs {each['name']}" for each in package["targets"] if "bin" in each["kind"])
        for feature, enabled in features.items():
            yield f"package {name} has feature {feature}"
            yield from (f"package {name} has {other} in feature {feature}" for other in enabled if other in features)


def flags(binary: Path, subcommands: tuple[str, ...] = ()) -> Iterator[str]:
    command = " ".join([binary.name, *subcommands])
    # Wide enough that no description is wrapped.
    text = output_of("env", "COLUMNS=10000", binary, *subcommands, "-h")
    for section in text.split("\n\n"):
        heading, *lines = section.splitlines() or [""]
        if heading.startswith("Usage:"):
            needed = re.findall(r"--[\w-]+|(?<![\w-] )<\w+>", re.sub(r"\[[^]]*]", "", heading))
            yield f"command {command} requires {' '.join(word if word[0] == '-' else 'VALUE' for word in needed) or 'nothing'}"
        elif heading == "Commands:":
            for name in (line.split()[0] for line in lines if line.split()[0] != "help"):
                yield from flags(binary, (*subcommands, name))
        elif heading != "Examples:":
            for found in filter(None, map(ENTRY.match, lines)):
                yield from (f"command {command} {fact}" for fact in facts(found["entry"], found["text"] or ""))


def facts(entry: str, description: str) -> Iterator[str]:
    """A value's name is left out: it may change."""
    names, values = re.findall(r"(?<![\w<])--?\w[\w-]*", entry), len(re.findall(r"[<\[][^ ]+?[>\]]", entry))
    for name in names or [f"argument {entry}"]:
        yield f"takes {name}{' VALUE' * values if names else ''}"
        yield from (f"has {name} {default} by default" for default in re.findall(r"\[default: ([^] ]+)]", description))
        for listed in re.findall(r"\[possible values: ([^]]+)]", description):
            yield from (f"takes {name} {value}" for value in listed.split(", "))


def surface(checkout: Path, binaries: Path) -> list[str]:
    return sorted({*packages(checkout), *(line for command in COMMANDS for line in flags(binaries / command))})
