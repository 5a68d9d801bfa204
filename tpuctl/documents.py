"""Reading YAML as Kubernetes does, within stated limits."""

import re
import sys
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from tpuctl.errors import UsageError
from tpuctl.files import read_file
from tpuctl.manifests import FieldPath, Manifest

MAX_DEPTH = 100
MAX_VALUES = 200_000
MAX_ALIAS_VALUES = 100_000

_MAX_DIRECTIVES = 100
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_USUAL_CAUSES = (
    ("(?m)^```", "Remove the Markdown fence around the YAML."),
    ("(?m)^ *\t", "Indent with spaces: YAML allows no tabs there."),
    ("\xa0", "Replace the no-break space, which comes with text copied from a web page."),
    (r"\{\{", "Render the template first, for example with `helm template`."),
)


class _Loader(yaml.CSafeLoader):
    """Builds only what JSON can hold, and refuses a repeated key instead of dropping one value."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if node not in self._flattened:
            self._flattened.add(node)
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
                if key.tag == f"{_TAG}merge":
                    continue
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = f"{_TAG}str"
        super().flatten_mapping(node)

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._flattened: set[Hashable] = set()

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        # YAML 1.1 reads 12:30 as a number in base 60; Kubernetes reads it as text.
        if ":" in node.value:
            return node.value
        number = yaml.CSafeLoader.yaml_constructors[node.tag](self, node)
        if not abs(number) <= sys.float_info.max:
            problem = "a number that JSON cannot hold needs quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return number

    def construct_text(self, node: yaml.ScalarNode) -> Any:
        return self.construct_scalar(node)

    def refuse_tag(self, node: yaml.Node) -> None:
        # The library would quote the tag, which may be an unquoted password.
        problem = "a value that starts with ! needs quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


_Loader.add_constructor(None, _Loader.refuse_tag)
for _name in ("set", "omap", "pairs"):
    _Loader.add_constructor(_TAG + _name, _Loader.refuse_tag)
for _name in ("timestamp", "value", "binary"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_text)
for _name in ("int", "float"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_number)
# Kubernetes reads a file mode such as 0o644 as a number.
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile("0o[0-7]+$"), ["0"])


@dataclass(frozen=True)
class Document:
    """One YAML document, with null fields dropped as Kubernetes drops them."""

    source: str
    body: Manifest
    node: yaml.Node

    def as_written(self, key: str) -> Any:
        """A top-level value, with a number as the text it was typed as: 007 is not 7."""
        child = _child(self.node, key)
        return child[1].value if child and type(self.body[key]) in (int, float) else self.body[key]

    def line_of(self, path: FieldPath = ()) -> int:
        """The line of a field, or of its nearest parent that is written down."""
        node, line = self.node, self.node.start_mark.line
        for step in path:
            child = _child(node, step)
            if child is None:
                break
            line, node = child[0].start_mark.line, child[1]
        return int(line) + 1


@lru_cache(maxsize=MAX_DEPTH)
def _pairs_by_key(node: yaml.MappingNode) -> dict[str | int, tuple[yaml.Node, yaml.Node]]:
    """Remembered, since a large mapping can have a finding on every line."""
    return {pair[0].value: pair for pair in node.value}


def _child(node: yaml.Node, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    if isinstance(node, yaml.MappingNode):
        return _pairs_by_key(node).get(step)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        return node.value[step], node.value[step]
    return None


def read_documents(path: str) -> list[Document]:
    return parse_documents(read_file(path), "<stdin>" if path == "-" else path)


def parse_documents(content: bytes | str, source: str) -> list[Document]:
    """Every document that is not empty. The items of a Kubernetes `List` count as documents."""
    try:
        _check_limits(content)
        loader = _Loader(content)
        documents: list[Document] = []
        while loader.check_node():
            node: Any = loader.get_node()
            documents += _documents_in(source, _without_nulls(loader.construct_document(node)), node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # Looking ahead, the parser can meet a limit of its own first.
        problem = _TOO_DEEP if "maximum nesting" in str(error.problem) else error.problem
        raise UsageError(f"{source}{line}: {problem}.", fix=_yaml_fix(content, error)) from error
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{source} is not readable YAML: {cause}.", fix="Save it as UTF-8 text.") from error
    return documents


def _yaml_fix(content: bytes | str, error: yaml.MarkedYAMLError) -> str:
    """The parser's words rarely name the usual causes, some of which cannot be seen."""
    lines = (content if isinstance(content, str) else content.decode(errors="replace")).split("\n")
    number = error.problem_mark.line if error.problem_mark else 0
    nearby = "\n".join(lines[max(number - 1, 0) : number + 1])
    return next((fix for sign, fix in _USUAL_CAUSES if re.search(sign, nearby)), "Correct the YAML there.")


def _documents_in(source: str, body: Any, node: yaml.Node) -> Iterator[Document]:
    if body is None:
        return
    if not isinstance(body, dict):
        problem = "expected a mapping of keys to values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    items = _child(node, "items")
    if body.get("kind") == "List" and items and isinstance(body.get("items"), list):
        for item, item_node in zip(body["items"], items[1].value, strict=False):
            yield from _documents_in(source, item, item_node)
    else:
        yield Document(source, body, node)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _check_limits(content: bytes | str) -> None:
    """Measure the event stream before building anything: the limits guard against a runaway build."""
    # The parser compares each directive with all before it. The zeros are for UTF-16.
    raw = content if isinstance(content, bytes) else content.encode(errors="replace")
    if len(re.findall(rb"[\r\n]\0?%\0?T\0?A\0?G", raw)) > _MAX_DIRECTIVES:
        raise yaml.MarkedYAMLError(problem=f"more than the limit of {_MAX_DIRECTIVES} %TAG directives")
    anchored: dict[str | None, tuple[int, int]] = {}
    stack: list[list[Any]] = [[None, 0, 0]]  # per open collection: anchor, values, depth
    written = expanded = 0
    event: Any
    for event in iter(yaml.CSafeLoader(content).get_event, None):
        kind, depth = type(event), 0
        written += kind not in _ENDS
        if written > MAX_VALUES:
            raise _past_limit(f"more than the limit of {MAX_VALUES:,} keys and values", event)
        if kind is yaml.ScalarEvent:
            values = 1 + len(event.value) // 100
            anchored[event.anchor] = values, 0
            stack[-1][1] += values
            continue
        if kind in (yaml.MappingStartEvent, yaml.SequenceStartEvent):
            # An alias to a collection that is still open would expand for ever.
            anchored[event.anchor] = MAX_ALIAS_VALUES + 1, 0
            stack.append([event.anchor, 0, 0])
            values = 1
        elif kind in _ENDS:
            anchor, values, depth = stack.pop()
            depth += 1
            anchored[anchor] = values, depth
        elif kind is yaml.AliasEvent:
            values, depth = anchored.get(event.anchor, (0, 0))
            expanded += values
        else:
            continue
        stack[-1][1] += values
        stack[-1][2] = max(stack[-1][2], depth)
        if len(stack) - 1 + depth > MAX_DEPTH:
            raise _past_limit(_TOO_DEEP, event)
        if expanded > MAX_ALIAS_VALUES:
            raise _past_limit(f"aliases expand past the limit of {MAX_ALIAS_VALUES:,} values", event)


def _past_limit(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def bodies(documents: Iterable[Document]) -> list[Manifest]:
    return [document.body for document in documents]
