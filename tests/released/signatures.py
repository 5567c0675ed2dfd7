"""Rust source for the types, bounds and generics in rustdoc's JSON."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]

# rustdoc gives the private path at which a type is defined. These are the public modules that have it.
PUBLIC_MODULES = {
    r"(?:core|alloc|std)::(\w+)": r"std::\1",
    r"arrow_schema::error": "overhand_sdk::arrow::error",
    r"arrow_schema": "overhand_sdk::arrow::datatypes",
    r"arrow_array::ffi_stream": "overhand_sdk::arrow::ffi_stream",
    r"arrow_array": "overhand_sdk::arrow::array",
    r"bytes": "overhand_sdk::bytes",
    r"futures_core::(future|stream)": r"overhand_sdk::futures::\1",
    r"object_store::path": "overhand_shuffle::object_store::path",
    r"object_store": "overhand_shuffle::object_store",
    r"serde_core::(ser|de)": r"serde::\1",
    r"datafusion::(?:dataframe|execution::context)": "overhand_datafusion::datafusion::prelude",
    r"datafusion::execution": "overhand_datafusion::datafusion::execution",
    r"datafusion_common": "overhand_datafusion::datafusion::common",
    r"datafusion_(?:catalog|session)": "overhand_datafusion::datafusion::catalog",
    r"datafusion_physical_(?:plan|expr_common)": "overhand_datafusion::datafusion::physical_plan",
    r"ballista_\w+::\w+": r"overhand_ballista::\g<0>",
}


@dataclass(frozen=True)
class Scope:
    """Writes signatures of one crate, as code outside it would."""

    crate: Json
    # The public path of each of Overhand's items, by its crate and name.
    own_paths: dict[tuple[str, str], str]
    self_type: str = "Self"
    # What an elided lifetime stands for.
    elided: str | None = None
    extra_bounds: list[str] = field(default_factory=list)

    def path(self, path: Json) -> str:
        *modules, name = self.crate["paths"][str(path["id"])]["path"]
        public = self.own_paths.get((modules[0], name))
        for private, module in PUBLIC_MODULES.items():
            if public is None and (found := re.match(rf"{private}(?=::|$)", "::".join(modules))):
                public = f"{found.expand(module)}::{name}"
        if public is None:
            raise LookupError(f"add the public module of {'::'.join(modules)}::{name} to PUBLIC_MODULES")
        return public + self.arguments(path.get("args"))

    def arguments(self, arguments: Json | None) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            output = f" -> {self.type(call['output'])}" if call["output"] else ""
            return f"({', '.join(map(self.type, call['inputs']))}){output}"
        given = arguments["angle_bracketed"]
        each = [self.type(one["type"]) if "type" in one else self.lifetime(one["lifetime"]) for one in given["args"]]
        for constraint in given["constraints"]:
            binding = constraint["binding"]
            if "equality" in binding:
                each.append(f"{constraint['name']} = {self.type(binding['equality']['type'])}")
            else:
                each.append(f"{constraint['name']}: {self.bounds(binding['constraint'])}")
        return f"<{', '.join(each)}>" if each else ""

    def lifetime(self, name: str) -> str:
        return self.elided if self.elided and name == "'_" else name

    def type(self, type_: Json) -> str:
        ((kind, inner),) = type_.items()
        match kind:
            case "resolved_path":
                return self.path(inner)
            case "generic":
                return self.self_type if inner == "Self" else str(inner)
            case "primitive":
                return str(inner)
            case "tuple":
                return f"({''.join(f'{self.type(part)},' for part in inner)})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(inner, self.extra_bounds)}"
            case "dyn_trait":
                traits = [replace(self, elided=None).path(one["trait"]) for one in inner["traits"]]
                return f"dyn {' + '.join(traits + ([inner['lifetime']] if inner['lifetime'] else []))}"
            case "borrowed_ref":
                lifetime, target = inner["lifetime"] or self.elided, self.type(inner["type"])
                target = f"({target})" if target.startswith(("dyn ", "impl ")) and " + " in target else target
                return f"&{f'{lifetime} ' if lifetime else ''}{'mut ' if inner['is_mutable'] else ''}{target}"
        raise LookupError(f"no rule writes a type that is a {kind}")

    def bounds(self, bounds: list[Json], extra: list[str] | None = None) -> str:
        def one(bound: Json) -> str:
            if trait := bound.get("trait_bound"):
                return ("?" if trait["modifier"] == "maybe" else "") + self.path(trait["trait"])
            if "outlives" in bound:
                return self.lifetime(bound["outlives"])
            return f"use<{', '.join(name for captured in bound['use'] for name in captured.values())}>"

        return " + ".join([*map(one, bounds), *(extra or [])])

    def parameters(self, generics: Json) -> list[str]:
        """Without those that stand for an argument's `impl Trait`."""
        declared = []
        for parameter in generics["params"]:
            kind = parameter["kind"].get("type")
            if kind is None or not kind["is_synthetic"]:
                bounds = self.bounds(kind["bounds"], self.extra_bounds) if kind else ""
                declared.append(f"{parameter['name']}: {bounds}" if bounds else parameter["name"])
        return declared

    def predicates(self, generics: Json) -> list[str]:
        def one(predicate: Json) -> str:
            if bound := predicate.get("bound_predicate"):
                return f"{self.type(bound['type'])}: {self.bounds(bound['bounds'])}"
            lifetime = predicate["lifetime_predicate"]
            return f"{lifetime['lifetime']}: {' + '.join(lifetime['outlives'])}"

        return list(map(one, generics["where_predicates"]))


def angled(parameters: list[str]) -> str:
    lifetimes_first = sorted(parameters, key=lambda parameter: not parameter.startswith("'"))
    return f"<{', '.join(lifetimes_first)}>" if parameters else ""


def where(predicates: list[str]) -> str:
    return f" where {', '.join(predicates)}" if predicates else ""
