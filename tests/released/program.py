"""Writes a program that uses every public item of a release, in every way that the release allows.

It calls each function, builds and matches each exhaustive type, and implements each trait with the fewest and with
the most methods. So it stops compiling when a user's program could, wherever the items have moved meanwhile.
"""

from collections.abc import Iterator
from dataclasses import replace

from signatures import Json, Scope, angled, where

# Stable Rust cannot name these.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "UnsafeUnpin"}


def exports(crate: Json, crates: dict[str, Json]) -> Iterator[tuple[str, Json | None]]:
    """Each public path, with its item if this crate defines it."""

    def within(module: Json, prefix: str) -> Iterator[tuple[str, Json | None]]:
        for child in items(crate, module["inner"]["module"]["items"]):
            use = child["inner"].get("use")
            item = crate["index"].get(str(use["id"])) if use else child
            path = f"{prefix}::{(use or child)['name']}"
            if use and use["is_glob"]:
                # The signatures are in the record of the crate that defines them.
                others = exports(crates[use["source"].removeprefix("overhand_")], crates)
                yield from ((f"{prefix}::{other.split('::', 1)[1]}", None) for other, _ in others)
            elif item and "module" in item["inner"]:
                yield from within(item, path)
            else:
                yield path, item if item and item["crate_id"] == 0 else None

    root = crate["index"][str(crate["root"])]
    return within(root, root["name"])


def items(crate: Json, ids: list[int]) -> list[Json]:
    return [crate["index"][str(each)] for each in ids]


def uses(scope: Scope, path: str, item: Json | None) -> Iterator[str]:
    yield f"use {path} as _;"
    if item is None:
        return
    ((kind, inner),) = item["inner"].items()
    match kind:
        case "function":
            yield call(scope, path, inner)
        case "constant":
            yield f"const _: {scope.type(inner['type'])} = {path};"
        case "type_alias":
            names = angled([parameter["name"] for parameter in inner["generics"]["params"]])
            yield f"fn check{names}(value: {path}{names}) -> {scope.type(inner['type'])} {{ value }}"
        case "trait":
            yield from implementations(scope, path, inner)
        case "struct" | "enum":
            yield from (patterns if kind == "enum" else fields)(scope, path, item)
            for block in items(scope.crate, inner["impls"]):
                yield from impl_block(scope, path, block["inner"]["impl"])
        case _:
            raise LookupError(f"no rule uses {path}, which is a {kind}")


def call(scope: Scope, path: str, function: Json, outer: list[str] | None = None) -> str:
    """A function of the same signature that passes its arguments on."""
    is_async, inputs = function["header"]["is_async"], function["sig"]["inputs"]
    # Stable Rust cannot ask that the future of an async closure be `Send`.
    sendable = ["Send"] if is_async and "AsyncFn" not in str(inputs) else []
    scope = replace(scope, extra_bounds=sendable)
    borrows_self = bool(inputs) and inputs[0][0] == "self" and "borrowed_ref" in inputs[0][1]
    of_self = replace(scope, elided="'s") if borrows_self else scope
    arguments = [f"a{at}: {(scope if at else of_self).type(type_)}" for at, (_, type_) in enumerate(inputs)]
    output = replace(of_self, extra_bounds=[]).type(function["sig"]["output"] or {"tuple": []})
    output = " + ".join([f"impl Future<Output = {output}>", *sendable]) if is_async else output
    own = scope.parameters(function["generics"])
    named = angled([parameter.split(":")[0] for parameter in own if not parameter.startswith("'")])
    parameters = angled([*(["'s"] if borrows_self else []), *(outer or []), *own])
    return (
        f"{'const ' if function['header']['is_const'] else ''}fn check{parameters}({', '.join(arguments)}) -> {output}"
        f"{where(scope.predicates(function['generics']))} "
        f"{{ {path}{f'::{named}' if named else ''}({', '.join(f'a{at}' for at in range(len(inputs)))}) }}"
    )


def impl_block(scope: Scope, path: str, block: Json) -> Iterator[str]:
    if block["blanket_impl"] or block["is_negative"]:
        return
    scope = replace(scope, self_type=scope.type(block["for"]))
    parameters, members = scope.parameters(block["generics"]), items(scope.crate, block["items"])
    if trait := block["trait"]:
        if trait["path"].split("::")[-1] not in UNSTABLE_TRAITS:
            bound = replace(scope, elided="'r").path(trait)
            for each in members:
                if associated := each["inner"].get("assoc_type"):
                    bound = with_type(bound, each["name"], scope.type(associated["type"]))
            given, declared = where(scope.predicates(block["generics"])), angled(["'r", *parameters])
            yield f"fn check{declared}(value: {scope.self_type}) -> impl {bound}{given} {{ value }}"
        return
    for member in members:
        if function := member["inner"].get("function"):
            yield call(scope, f"{path}::{member['name']}", function, parameters)
        else:
            yield f"const _: {scope.type(member['inner']['assoc_const']['type'])} = {path}::{member['name']};"


def with_type(trait: str, name: str, type_: str) -> str:
    return f"{trait[:-1]}, {name} = {type_}>" if trait.endswith(">") else f"{trait}<{name} = {type_}>"


def pattern(scope: Scope, path: str, kind: Json | str, is_open: bool) -> tuple[str, str]:
    """A pattern that binds each public field, and statements that hold each to its type."""
    if isinstance(kind, str):
        return (f"{path} {{ .. }}" if is_open else path), ""
    ((form, inner),) = kind.items()
    ids = inner if form == "tuple" else inner["fields"]
    is_open = is_open or (None in ids if form == "tuple" else inner["has_stripped_fields"])
    members = items(scope.crate, [each for each in ids if each is not None])
    checks = "".join(f"let _: {scope.type(each['inner']['struct_field'])} = f_{each['name']}; " for each in members)
    if form == "tuple" and not is_open:
        return f"{path}({', '.join('f_' + each['name'] for each in members)})", checks
    bound = [f"{each['name']}: f_{each['name']}" for each in members]
    return f"{path} {{ {', '.join(bound + ['..'] * is_open)} }}", checks


def matching(scope: Scope, path: str, generics: Json, arms: list[tuple[str, str]]) -> str:
    names = angled([parameter["name"] for parameter in generics["params"]])
    body = " ".join(f"{found} => {{ {checks}}}" for found, checks in arms)
    return f"fn check{angled(scope.parameters(generics))}(value: {path}{names}) {{ match value {{ {body} }} }}"


def fields(scope: Scope, path: str, item: Json) -> Iterator[str]:
    struct = item["inner"]["struct"]
    arm = pattern(replace(scope, self_type=path), path, struct["kind"], "non_exhaustive" in item["attrs"])
    yield matching(scope, path, struct["generics"], [arm])


def patterns(scope: Scope, path: str, item: Json) -> Iterator[str]:
    enum, scope = item["inner"]["enum"], replace(scope, self_type=path)
    arms = [
        pattern(scope, f"{path}::{each['name']}", each["inner"]["variant"]["kind"], "non_exhaustive" in each["attrs"])
        for each in items(scope.crate, enum["variants"])
    ]
    yield matching(scope, path, enum["generics"], arms + [("_", "")] * ("non_exhaustive" in item["attrs"]))


def implementations(scope: Scope, path: str, trait: Json) -> Iterator[str]:
    methods = [(each["name"], each["inner"]["function"]) for each in items(scope.crate, trait["items"])]
    if any(bound.get("trait_bound", {}).get("trait", {}).get("path", "").endswith("Sealed") for bound in trait["bounds"]):
        # Nobody else can implement it, so its methods are only called.
        for block in items(scope.crate, trait["implementations"]):
            on = replace(scope, self_type=scope.type(block["inner"]["impl"]["for"]))
            yield from (call(on, f"<{on.self_type} as {path}>::{name}", method) for name, method in methods)
        return
    if trait["is_dyn_compatible"]:
        yield f"fn check(_: &dyn {path}) {{}}"
    supertraits = scope.bounds(trait["bounds"])
    if supertraits:
        yield f"fn check(value: impl {path}) -> impl {supertraits} {{ value }}"
    required = [(name, method) for name, method in methods if not method["has_body"]]
    for written in [methods] if required == methods else [methods, required]:
        body = " ".join(stub(scope, name, method) for name, method in written)
        yield f"struct Own<T>(T); impl<T> {path} for Own<T> where Self: {supertraits} {{ {body} }}"


def stub(scope: Scope, name: str, method: Json) -> str:
    inputs, generics = method["sig"]["inputs"], method["generics"]
    arguments = ", ".join(f"{'self' if given == 'self' else '_'}: {scope.type(type_)}" for given, type_ in inputs)
    output = scope.type(method["sig"]["output"] or {"tuple": []})
    body = "async { loop {} }" if output.startswith("impl") else "loop {}"
    parameters = angled(scope.parameters(generics))
    return f"fn {name}{parameters}({arguments}) -> {output}{where(scope.predicates(generics))} {{ {body} }}"


def program(crate: Json, crates: dict[str, Json], own_paths: dict[tuple[str, str], str]) -> str:
    scope = Scope(crate, own_paths)
    in_order = sorted(exports(crate, crates), key=lambda export: export[0])
    lines = (line for path, item in in_order for line in uses(scope, path, item))
    return "".join(f"const _: () = {{ {line} }};\n" for line in lines)
