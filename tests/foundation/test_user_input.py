"""YAML files, settings and topologies as users write them."""

import pytest
import yaml

from tpuctl.documents import bodies, parse_documents, read_documents
from tpuctl.errors import UsageError
from tpuctl.files import MAX_BYTES
from tpuctl.settings import load_settings
from tpuctl.tpu.topology import SUB_SLICES, parse_topology, super_slices
from tpuctl.yaml_writing import to_yaml

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


def refusal(call, *arguments):
    with pytest.raises(UsageError) as caught:
        call(*arguments)
    return f"{caught.value.message} {caught.value.fix}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOMB, "aliases expand past the limit"),
        ("a: &a [*a]", "aliases expand past the limit"),
        ("a: " + "[\n" * 200 + "]" * 200, "limit of 100 levels"),
        ("a: " + "[" * 100_000, "line 1"),
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("- a", "expected a mapping"),
        ("a: !!python/object/apply:os.getcwd []", "a value that starts with ! needs quotes"),
        ("a:\n\tb: 1", "Indent with spaces"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("a:\xa01\nb: 2", "no-break space"),
        ("a: {{ .Values.name }}", "Render the template"),
        (b"a: caf\xe9", "UTF-8"),
    ],
    ids=range(12),
)
def test_bad_yaml_is_refused_with_its_cause(text, words):
    assert words in refusal(parse_documents, text, "a.yaml")


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"#" * (MAX_BYTES + 1))
    assert "limit of 4,096 KiB" in refusal(read_documents, str(tmp_path / "a.yaml"))
    assert "Cannot read" in refusal(read_documents, str(tmp_path))


def test_values_are_read_as_kubernetes_reads_them():
    text = (
        "base: &b {x: 1}\nm: {<<: *b, gone: null}\nday: 2026-01-02\nat: 12:30\n8080: a\nmodes: [0644, 0o644]"
    )
    expected = {
        "base": {"x": 1},
        "m": {"x": 1},
        "day": "2026-01-02",
        "at": "12:30",
        "8080": "a",
        "modes": [420, 420],
    }
    assert bodies(parse_documents(text, "a.yaml")) == [expected]


def test_text_that_go_would_misread_is_written_in_quotes():
    texts = ["y", "N", "1e3", "09", "0o17", "no", "1.10", "null", ""]
    assert to_yaml(texts).splitlines() == [f"- '{text}'" for text in texts]
    assert yaml.safe_load(to_yaml(["a\n b \n\n"])) == ["a\n b \n\n"]


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("TPUCTL_CONFIG", raising=False)

    def load(content, flags=None, **variables):
        (tmp_path / "tpuctl.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        for key, value in variables.items():
            monkeypatch.setenv(f"TPUCTL_{key.upper()}", value)
        return load_settings(flags or {})

    return load


def test_a_flag_outranks_a_variable_which_outranks_the_file(settings):
    found = settings(
        "queue: file\nimage: file\nzone: file", {"queue": "flag"}, queue="env", image="env", zone=""
    )
    assert (found.queue, found.image, found.zone) == ("flag", "env", "file")


def test_the_stronger_choice_of_a_cluster_stands_whole(settings):
    assert settings("project: p\ncluster: c", {"context": "x"}).cluster is None
    assert settings("context: x", {"cluster": "c"}).context is None


def test_the_local_file_hides_the_users_and_paths_start_at_the_file(settings, tmp_path):
    (tmp_path / "config/tpuctl").mkdir(parents=True)
    (tmp_path / "config/tpuctl/tpuctl.yaml").write_text("queue: user\nmanifests-dir: vendor")
    found = load_settings({})
    assert (found.queue, found.manifests_dir) == ("user", str(tmp_path / "config/tpuctl/vendor"))
    assert settings("image: local").queue is None
    assert settings("", config=str(tmp_path / "config/tpuctl/tpuctl.yaml")).queue == "user"


def test_settings_read_the_same_however_they_were_saved(settings):
    text = "---\n# mine\nversion: 1\nproject: 0123\nqueue: 1.10\ntimeout: 90\nimage:\n"
    for content in (text, text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        found = settings(content)
        assert (found.project, found.queue, found.timeout_seconds, found.image) == ("0123", "1.10", 90, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("queu: a", "Use one of: queue"),
        ("version: 2", "not format version 1"),
        ("queue: [a]", "queue"),
        ("output: xml", "xml"),
        ("namespace: ../x", "not a valid namespace"),
        ("queue: a\n---\nqueue: b", "2 documents"),
    ],
)
def test_bad_settings_name_their_cause(settings, text, words):
    assert words in refusal(settings, text)


def test_every_valid_topology_is_read_in_any_spelling():
    shapes = [*SUB_SLICES, *super_slices()]
    assert max(shape.chips for shape in shapes) == 9216
    for shape in shapes:
        assert parse_topology(str(shape)) == parse_topology(" {} X {}×{} ".format(*shape)) == shape
    assert parse_topology("8x16x16").warning is None
    assert "33 cubes" in parse_topology("4x12x44").warning


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("4x8x4", "non-decreasing order. Nearest valid shapes: 4x4x8"),
        ("1x2x2", "Nearest valid shapes: 2x2x1"),
        ("4x4x6", "multiple of 4"),
        ("0x4x4", "zero"),
        ("4x20x116", "145 cubes, and the limit is 144"),
        ("4x4", "not a topology"),
        ("4x4x" + "4" * 5000, "not a topology"),
    ],
    ids=range(7),
)
def test_a_bad_topology_gets_its_rule_and_the_nearest_shapes(text, words):
    assert words in refusal(parse_topology, text)
