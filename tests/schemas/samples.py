"""Random schemas and values over a few keys and constants, so that values often fit schemas."""

KEYS = ("a", "b", "c")
SCALARS = (None, True, False, 0, 1, 2, 2.5, "", "a", "ab", "staff")
TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
PATTERNS = ("^a", "^(?!staff)", "b$", "(?<=a)b", r"^\_?a")
JUNK = (
    None,
    True,
    False,
    "int",
    "3",
    "any",
    "(",
    [],
    {},
    ["a", 1],
    -1,
    0,
    [{}],
    {"a": ["b"]},
    "#",
    "#/$defs/no",
)
KEYWORDS = (
    *("type", "required", "items", "properties", "enum", "const", "nullable", "minimum", "exclusiveMinimum"),
    *("pattern", "$ref", "anyOf", "oneOf", "allOf", "not", "if", "then", "prefixItems", "additionalItems"),
    *("additionalProperties", "patternProperties", "dependencies", "$id", "$anchor", "$schema", "$defs"),
    *("definitions", "description", "default", "examples", "format", "maxItems", "x-mcp-header", "id"),
    *("$dynamicRef", "dependentRequired", "unevaluatedProperties", "multipleOf", "title"),
)


def value(rng, depth=3, keys=KEYS):
    roll = rng.random()
    if depth == 0 or roll < 0.5:
        return rng.choice(SCALARS)
    if roll < 0.7:
        return [value(rng, depth - 1, keys) for _ in range(rng.randint(0, 3))]
    return arguments(rng, depth - 1, keys)


def arguments(rng, depth=3, keys=KEYS):
    return {key: value(rng, depth, keys) for key in rng.sample(keys, rng.randint(0, 3))}


def schema(rng, depth, *, junk=0.0, keys=KEYS, refs=("A", "B")):
    """Valid 2020-12 when `junk` is 0. References come round again only through a property or an item."""
    if rng.random() < 0.08:
        return rng.random() < 0.7

    def part():
        return schema(rng, depth - 1, junk=junk, keys=keys)

    def same():
        return schema(rng, depth - 1, junk=junk, keys=keys, refs=refs)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    flat = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": rng.sample(TYPES, 3)},
        lambda: {"enum": some(lambda: value(rng, 1, keys))},
        lambda: {"const": value(rng, 1, keys)},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: {"required": rng.sample(keys, 1)},
        lambda: {rng.choice(("minimum", "maximum", "exclusiveMinimum", "minLength", "maxItems")): 1},
        lambda: {rng.choice(("additionalProperties", "unevaluatedProperties", "unevaluatedItems")): False},
        lambda: {"$ref": f"#/$defs/{rng.choice(refs)}"} if refs else {},
        lambda: {"description": "Words.", "default": None},
    ]
    nested = [
        lambda: {"type": "object", "properties": {key: part() for key in rng.sample(keys, 2)}},
        lambda: {"properties": {key: part() for key in rng.sample(keys, 2)}},
        lambda: {"type": "array", "items": part()},
        lambda: {"prefixItems": some(part)},
        lambda: {"contains": part(), "maxContains": 1},
        lambda: {"additionalProperties": part()},
        lambda: {"patternProperties": {rng.choice(PATTERNS): part()}},
        lambda: {rng.choice(("anyOf", "oneOf", "allOf")): some(same)},
        lambda: {rng.choice(("anyOf", "oneOf", "allOf")): some(same)},
        lambda: {"not": same()},
        lambda: {"if": same(), "then": same(), "else": same()},
    ]
    node = {}
    for _ in range(rng.randint(1, 2)):
        node |= rng.choice(flat + nested if depth > 0 else flat)()
    while rng.random() < junk:
        node[rng.choice(KEYWORDS)] = rng.choice(JUNK)
    return node


def document(rng, **options):
    root = schema(rng, 3, **options)
    root = root if isinstance(root, dict) else {}
    if rng.random() < 0.7:
        root |= {"type": "object", "properties": {key: schema(rng, 2, **options) for key in KEYS[:2]}}
    defs = {"A": schema(rng, 2, refs=("B",), **options), "B": schema(rng, 2, refs=(), **options)}
    return root | {"$defs": defs}
