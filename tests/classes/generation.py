"""Seeded random ComputeClasses, drawn from the upstream schema rather than from tpuctl's model of it."""

import copy
import re

_STRINGS = (
    *(
        "",
        "a",
        "ab",
        "A-b",
        "a_b.c",
        "-a",
        "bbr",
        "auto",
        "rdma",
        "net.core.*",
        "net/",
        "/var/core.%p",
        "4096",
    ),
    *(
        "0s",
        "2s",
        "3s",
        "1.5s",
        "300s",
        "301s",
        "86401s",
        "604801s",
        "100ms",
        "1m30s",
        "5µs",
        "1d",
        "10%",
        "10",
    ),
    *("10Mi", "1Gi1Ki", "1Ti", "x" * 11, "x" * 64, "x" * 600, "a\n", "٣s"),
    "projects/p/locations/l/keyRings/r/cryptoKeys/k",
    "projects/p/zones/z/storagePools/s",
)
_WORDS = {
    "machineFamily": ("n4", "n2d", "c3", "c4", "a3", "a4", "a4x", "g4", "ek"),
    "machineType": (
        *(
            "n2d-standard-4",
            "c3-standard-4",
            "c3-highcpu-4",
            "c4-standard-8",
            "a3-highgpu-1g",
            "a3-highgpu-8g",
        ),
        *("a4-highgpu-8g", "g4-standard-48", "g4-standard-96", "ek-standard-8"),
    ),
    "type": ("nvidia-h100-80gb", "nvidia-b200", "nvidia-gb200", "nvidia-rtx-pro-6000", "tpu7x"),
}
_METADATA_KEYS = ("team", "a_b-c", "a.b", "k" * 127, "k" * 128)


def leaves(schema, path=()):
    """The path of every field. A 0 stands for the item of a list."""
    if path:
        yield path
    for key, child in schema.get("properties", {}).items():
        yield from leaves(child, (*path, key))
    if "items" in schema:
        yield from leaves(schema["items"], (*path, 0))


def schema_at(schema, path):
    for step in path:
        schema = schema["items"] if step == 0 else schema["properties"][step]
    return schema


def candidates(schema, key):
    """Values at and just past every limit of one field."""
    if "enum" in schema:
        return [*schema["enum"], 7 if schema["type"] == "integer" else "other"]
    match schema["type"]:
        case "integer":
            least, most = schema.get("minimum", 0), schema.get("maximum", 2**31 - 1)
            return [least, most, (least + most) // 2, least - 1, most + 1]
        case "boolean":
            return [True, False]
        case "string":
            picky = schema.keys() & {"pattern", "maxLength", "minLength", "x-kubernetes-validations"}
            return list(_WORDS.get(key) or (_STRINGS if picky else ["a"]))
        case "array":
            return [[smallest(schema["items"])] * count for count in (1, 0, schema.get("maxItems", 1) + 1)]
    if "additionalProperties" in schema:
        rules = " ".join(rule["rule"] for rule in schema.get("x-kubernetes-validations", ()))
        keys = (*_METADATA_KEYS, *re.findall(r"'([-\w]+)'", rules))
        crowd = dict.fromkeys(map(str, range(schema["maxProperties"] + 1)), "v")
        return [*({key: "v"} for key in keys), {"big": "v" * 32769}, crowd]
    return [smallest(schema), {}]


def smallest(schema):
    if schema["type"] == "array":
        return [smallest(schema["items"])]
    if schema["type"] == "object":
        return {key: smallest(schema["properties"][key]) for key in schema.get("required", ())}
    return next(value for value in candidates(schema, "") if fits(schema, value))


def fits(schema, value):
    if isinstance(value, str) and "enum" not in schema:
        return 0 < len(value) <= schema.get("maxLength", 99) and re.search(schema.get("pattern", ""), value)
    return True


def put(spec, schema, path, value):
    """Sets one field, giving each new parent the fields it requires."""
    target = spec
    for depth, step in enumerate(path[:-1], 1):
        if step != 0 and not target.get(step):
            target[step] = smallest(schema_at(schema, path[:depth]))
        target = target[step]
    target[path[-1]] = copy.deepcopy(value)
    return spec


def single_changes(schema):
    """A plain class with one field set, for every field and every candidate value."""
    for path in leaves(schema):
        if "nodeSystemConfig" in path and path[0] == "priorityDefaults":
            continue  # the same schema as in a rule
        for value in candidates(schema_at(schema, path), path[-1]):
            yield put({"priorities": [{"maxPodsPerNode": 32}]}, schema, path, value)


def combinations(schema, random, draws):
    """Classes that set several of the fields which one validation rule mentions, to allowed values."""
    groups = []
    for parent in ((), *leaves(schema)):
        for rule in schema_at(schema, parent).get("x-kubernetes-validations", ()):
            words = set(re.findall(r"[\w.]+", rule["rule"].replace(".", " ").replace("__dot__", ".")))
            below = leaves(schema_at(schema, parent))
            if paths := [(*parent, *path) for path in below if words | {0} >= set(path)]:
                groups.append((paths, set(re.findall(r"""['"](\w[-\w]+)['"]""", rule["rule"]))))
    for paths, literals in groups * draws:
        density = random.choice((0.4, 0.7, 0.95))
        spec = {"priorities": [{"maxPodsPerNode": 32}], "nodePoolAutoCreation": {"enabled": True}}
        chosen = [path for path in paths if random.random() < density and path[-1] not in ("priorities", 0)]
        for path in chosen:
            if path[-1] == "machineType" and random.random() < 0.9:
                spec["priorities"][0].pop("machineFamily", None)
            field = schema_at(schema, path)
            values = [value for value in candidates(field, path[-1]) if fits(field, value)]
            values = field.get("enum") or values[: {"integer": 3, "array": 1}.get(field["type"])]
            named = [value for value in values if str(value).startswith(tuple(literals))]
            put(spec, schema, path, random.choice(named if named and random.random() < 0.7 else values))
        if random.random() < 0.2:
            spec["priorities"].append({"machineFamily": "n2d"})
        yield spec
