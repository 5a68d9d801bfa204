"""Whatever a parser is given, it returns a value or raises the error that users are meant to see.

FUZZ_EXAMPLES=20000 makes a long run of it.
"""

import copy
import json
import os
import random

import msgspec
import pytest
import yaml

from tests.classes import manifests as class_samples
from tests.submit import samples
from tpuctl.classes.authoring import Options, build_class
from tpuctl.cli.lint import LINTERS
from tpuctl.clock import format_duration, parse_duration
from tpuctl.cluster.subjects import parse_subject
from tpuctl.documents import bodies, parse_documents
from tpuctl.errors import TpuctlError, UsageError
from tpuctl.jobs.submission import request
from tpuctl.jobs.submission.files import FileRequest, prepare_files
from tpuctl.jobs.submission.variables import parse_secrets, read_variables
from tpuctl.jobs.workers import parse_workers
from tpuctl.kube.client import Kube
from tpuctl.kube.config import load_kubeconfig
from tpuctl.kube.records import quantity
from tpuctl.provision.hardware.pool_request import parse_cloud_labels, parse_node_labels
from tpuctl.settings import load_settings
from tpuctl.text import CONTROLS
from tpuctl.tpu.topology import parse_topology
from tpuctl.yaml_writing import to_yaml

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "200"))
SECRET = "hunter2"

_PIECES = (
    *"0123456789xX-+.,:=/@#&*!|>?%[]{}'\"\\~$` \t\n\r\0\x1b\x85\xa0\u2028\u202e\ufeff²٣×é😀",
    *(
        "9" * 30,
        "9" * 5000,
        "0x" + "f" * 5000,
        "e999999",
        ".inf",
        ".nan",
        "null",
        "true",
        "<<: ",
        "- ",
        ": ",
        "? ",
    ),
    *(
        "---\n",
        "...\n",
        "&a ",
        "*a",
        "!!set ",
        "!!omap ",
        "!!pairs ",
        "!!int ",
        "!!float ",
        "!!bool ",
        "!!map ",
    ),
    *("!!seq ", "!!null ", "!!binary ", "~nobody/", '"\\ud800"', '"\\0"', "../", "://", "${"),
)
_VALUES = (
    None,
    True,
    0,
    -1,
    2**70,
    1.5,
    "",
    "x",
    "a\0b",
    "~nobody/x",
    "é\n",
    "http://[",
    "https://a:b",
    "9" * 5000,
)
_VALUES += ([], {}, [None], [[]], [{}], ["x"], [1], {"x": None}, {"x": {}}, {"name": 1})


def mutants(*originals):
    dice = random.Random(originals[0])
    for _ in range(EXAMPLES):
        text = dice.choice(originals)
        for _ in range(dice.randint(1, 3)):
            start = dice.randint(0, len(text))
            piece = dice.choice((dice.choice(_PIECES), dice.choice(_PIECES), "", dice.choice(originals)))
            text = text[:start] + piece + text[start + dice.choice((0, 0, 1, 3)) :]
        yield text


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def reshaped(*originals):
    """Well-formed YAML with a value of the wrong kind here and there."""
    dice = random.Random(json.dumps(originals))
    for _ in range(EXAMPLES):
        body = copy.deepcopy(dice.choice(originals))
        for parent, key in dice.sample(list(_places(body)), dice.randint(1, 2)):
            parent[key] = copy.deepcopy(dice.choice(_VALUES))
        yield to_yaml(body)


def survives(parse, texts):
    """Both verdicts must occur, or the inputs never got past the first check."""
    verdicts = set()
    for text in texts:
        try:
            parse(text)
            verdicts.add("read")
        except TpuctlError as error:
            assert error.exit_code in (2, 4) and error.message
            verdicts.add("refused")
        except BaseException as error:
            error.add_note(f"input: {text[:1500]!r}")
            raise
    assert verdicts == {"read", "refused"}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "input").write_bytes(text.encode())
        return str(tmp_path / "input")

    return save


def _topology(text):
    shape = parse_topology(text)
    assert parse_topology(str(shape)) == shape and 4 <= shape.chips <= 9216


def _duration(text):
    seconds = parse_duration(text)
    assert 0 <= parse_duration(format_duration(seconds)) <= seconds


def _rule(text):
    _lint(to_yaml(build_class("batch", Options(rules=(text,)))))


def _lint(text):
    for document in parse_documents(text, "input"):
        for linter in LINTERS:
            msgspec.json.encode(list(linter(document)))


OPTIONS = {
    "topology": (_topology, "4x4x8", "2x2x1", " 8 X 16×16"),
    "duration": (_duration, "90", "1h30m", "1.5d", "250ms"),
    "rule": (
        _rule,
        "family=n4,spot,min-cores=8,zones=a+b,score=3",
        "gpu=nvidia-l4,mps=4,gpu-count=2",
        "tpu=tpu7x,topology=4x4x4,flex-start,recycle=1h,max-run=2d",
        "type=n4-standard-4,reservation=r,block=b,sub-block=s",
    ),
    "quantity": (quantity, "500m", "8Gi", "1.5G", "4", "2k", "3Ti"),
    "mount": (request.parse_mount, "gs://bucket/folder:/data:ro", "pvc:claim:/scratch"),
    "label": (lambda text: request.parse_labels([text]), "example.com/team=vision"),
    "exit codes": (lambda text: request.parse_exit_codes([text]), "1,42,128-255"),
    "secret": (lambda text: parse_secrets([text]), "TOKEN=hub:token", "hub"),
    "workers": (lambda text: parse_workers([text]), "3", "16-31"),
    "subject": (parse_subject, "user:a@example.com", "serviceaccount:team/ci"),
    "node label": (lambda text: parse_node_labels([text]), "example.com/tier=gold"),
    "cloud label": (lambda text: parse_cloud_labels([text]), "team=vision"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_option_values(name):
    parse, *originals = OPTIONS[name]
    survives(parse, mutants(*originals))


def test_a_document_holds_only_what_json_can_and_is_written_back_the_same():
    def round_trip(text):
        read = bodies(parse_documents(text, "input"))
        assert msgspec.json.decode(msgspec.json.encode(read)) == read
        written = to_yaml(*read)
        assert not CONTROLS.search(written)
        assert bodies(parse_documents(written, "output")) == read

    tagged = "a: !!binary x\nb: !!str 1\nc: !!set {x}"
    block = "a: &a {b: [1, 2.5, x]}\nc:\n  <<: *a\n  d: |\n    text\n  e: 'f'\n---\ng: \"h\"\n"
    survives(
        round_trip, mutants(block, tagged, "a: 1", "a: {b: c}", "a: [{b: c}]", "kind: List\nitems: [{a: 1}]")
    )


def test_any_text_is_written_as_yaml_that_reads_back_the_same():
    for text in mutants("plain", "two\nlines\n", "12"):
        assert yaml.load(to_yaml({"key": text}), yaml.CSafeLoader) == {"key": text}


def test_manifests_in_lint_and_submit(saved):
    def submit(text):
        _lint(text)
        request = FileRequest([saved(text)], parse_topology("4x4x8"))
        prepare_files(request)

    jobs = [kind() for kind in samples.KINDS]
    rule = {"gpu": {"type": "nvidia-l4", "count": 1}, "spot": True}
    others = [class_samples.compute_class("batch", rule), class_samples.pod("web")]
    survives(submit, [*reshaped(*jobs, *others), *mutants(*map(to_yaml, jobs))])


def test_settings(saved, monkeypatch):
    def load(text):
        monkeypatch.setenv("TPUCTL_CONFIG", saved(text))
        return load_settings({}).timeout_seconds

    body = {
        "version": 1,
        "project": "p",
        "timeout": "5m",
        "output": "json",
        "kubeconfig": "~/k",
        "cache-dir": "c",
    }
    survives(load, [*mutants(to_yaml(body)), *reshaped(body)])


def test_kubeconfigs_up_to_the_first_request(saved):
    def connect(text):
        try:
            headers = Kube(load_kubeconfig(saved(text)).require_current()).identity_headers()
        except TpuctlError as error:
            assert SECRET not in f"{error.message}{error.fix}{error.detail}"
            raise
        assert not set("\r\n\0") & set("".join(headers.values()).encode("latin-1").decode())

    def config(user, **cluster):
        return {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1", **cluster}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "n"}}],
        }

    configs = (
        config({"token": SECRET, "as": "ann", "as-groups": ["team"]}),
        config({"tokenFile": "token"}, **{"proxy-url": f"http://me:{SECRET}@127.0.0.1:1"}),
        config({"auth-provider": {"config": {"id-token": SECRET}}}, **{"certificate-authority-data": "AAAA"}),
    )
    survives(connect, [*mutants(*map(to_yaml, configs)), *reshaped(*configs)])


def test_env_files(saved):
    def read(text):
        try:
            msgspec.json.encode(read_variables([saved(text)], []))
        except UsageError as error:
            assert SECRET not in f"{error.message}{error.fix}"
            raise

    survives(read, mutants(f"# note\nA=1\nexport B='{SECRET}'\nC=\"two\\nlines\" # why\n"))
