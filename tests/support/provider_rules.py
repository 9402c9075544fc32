"""Checks a wire schema against each provider's published rules. It shares no code with the converter."""

import re

FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
EVERYWHERE = {
    "type",
    "description",
    "enum",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
KEYWORDS = {
    "openai": EVERYWHERE | BOUNDS | {"$defs", "$ref", "pattern", "format", "minItems", "maxItems"},
    "anthropic": EVERYWHERE | {"$defs", "$ref", "pattern", "format", "minItems"},
    "gemini": EVERYWHERE | {"$defs", "$ref", "format", "minItems", "maxItems", "minimum", "maximum"},
    "llamacpp": EVERYWHERE | BOUNDS | {"pattern", "format", "minItems", "maxItems", "minLength", "maxLength"},
}


def broken_rules(provider, schema, strict):
    """Every rule of ``provider`` that ``schema`` breaks, in words."""
    broken = []
    if schema.get("type") != "object" or {"anyOf", "oneOf", "allOf", "$ref"} & set(schema):
        broken.append("the root is not a plain object")
    nodes = list(every_node(schema))
    if provider == "anthropic":
        keys = [key for node in nodes for key in node.get("properties", {})]
        broken += [f"key {key!r}" for key in keys if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key)]
    if provider == "llamacpp" and any("$ref" in node for node in nodes):
        broken.append("a $ref")
    if strict:
        for node in nodes:
            broken += [f"keyword {keyword}" for keyword in set(node) - KEYWORDS[provider]]
            if "$ref" in node and (len(node) > 1 or node["$ref"][len("#/$defs/") :] not in schema["$defs"]):
                broken.append("a $ref with siblings or with no target")
            if "anyOf" in node and {"type", "properties"} & set(node):
                broken.append("anyOf beside type or properties")
        broken += CHECKS[provider](schema, nodes)
    return broken


def inside(node):
    held = [*node.get("properties", {}).values(), *node.get("patternProperties", {}).values()]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties"):
        value = node.get(keyword, [])
        held += value if isinstance(value, list) else [value]
    return [child for child in held if isinstance(child, dict)]


def every_node(node):
    yield node
    definitions = [*node.get("$defs", {}).values(), *node.get("definitions", {}).values()]
    for child in inside(node) + [each for each in definitions if isinstance(each, dict)]:
        yield from every_node(child)


def types(node):
    return set(node["type"]) if isinstance(node.get("type"), list) else {node.get("type")}


def has_cycle(root, node, children, above=()):
    if "$ref" in node:
        name = node["$ref"].split("/")[-1]
        return name in above or has_cycle(root, root["$defs"][name], children, (*above, name))
    return any(has_cycle(root, child, children, above) for child in children(node))


def depth(root, node, above=()):
    if "$ref" in node:
        name = node["$ref"].split("/")[-1]
        return 0 if name in above else depth(root, root["$defs"][name], (*above, name))
    return ("object" in types(node)) + max((depth(root, child, above) for child in inside(node)), default=0)


def closed_and_typed(nodes, formats):
    for node in nodes:
        if not {"type", "anyOf", "$ref"} & set(node):
            yield "a schema with no type"
        if "object" in types(node) and node.get("additionalProperties") is not False:
            yield "an open object"
        if "array" in types(node) and not isinstance(node.get("items"), dict):
            yield "an array with no items"
        if node.get("format", "date") not in formats:
            yield f"format {node['format']}"


def openai(root, nodes):
    yield from closed_and_typed(nodes, FORMATS)
    if any(sorted(node.get("required", [])) != sorted(node.get("properties", [])) for node in nodes):
        yield "an optional property"
    names = [name for node in nodes for name in node.get("properties", {})]
    enums = [[str(value) for value in node["enum"]] for node in nodes if "enum" in node]
    values = [value for enum in enums for value in enum]
    if len(names) > 5000 or len(values) > 1000 or len("".join(names + values)) > 120_000:
        yield "too large"
    if any(len(enum) > 250 and len("".join(enum)) > 15_000 for enum in enums):
        yield "an enum that is too long"
    if depth(root, root) > 10:
        yield "too deep"


def anthropic(root, nodes):
    yield from closed_and_typed(nodes, FORMATS | {"uri"})
    for node in nodes:
        if any(isinstance(value, dict | list) for value in node.get("enum", [])):
            yield "an enum that is not scalar"
        if node.get("minItems", 0) > 1:
            yield "minItems over 1"
        if re.search(r"\(\?<?[=!]|\\[1-9b]", node.get("pattern", "")):
            yield f"pattern {node['pattern']}"
    if has_cycle(root, root, inside):
        yield "recursion"
    if sum(len(set(node.get("properties", [])) - set(node.get("required", []))) for node in nodes) > 24:
        yield "over 24 optional properties"
    if sum("anyOf" in node or len(types(node)) > 1 for node in nodes) > 16:
        yield "over 16 unions"


def gemini(root, nodes):
    def not_optional(node):
        needed = {name: node["properties"][name] for name in node.get("required", [])}
        return inside({**node, "properties": needed})

    if any(has_cycle(root, start, not_optional) for start in root.get("$defs", {}).values()):
        yield "a cycle with no optional property"
    if any(type(value) not in (str, int, float) for node in nodes for value in node.get("enum", [])):
        yield "an enum of neither strings nor numbers"


def llamacpp(root, nodes):
    for node in nodes:
        if BOUNDS & set(node) and "integer" not in types(node):
            yield "bounds on a number"
        if not re.fullmatch(r"\^.*\$", node.get("pattern", "^$")):
            yield "a pattern with no anchors"
        if "object" in types(node) and "additionalProperties" not in node:
            yield "an object that is closed without saying so"


CHECKS = {"openai": openai, "anthropic": anthropic, "gemini": gemini, "llamacpp": llamacpp}
