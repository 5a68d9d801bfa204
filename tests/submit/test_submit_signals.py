"""The rendered command, run here as a container would run it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.submit.samples import CONTAINER, POD, at
from tpuctl.errors import UsageError
from tpuctl.jobs.submission.build import build_manifests
from tpuctl.jobs.submission.request import from_options
from tpuctl.jobs.submission.script import read_script, smoke_test
from tpuctl.settings import Settings

# Saves slowly, and prints while it does: both fail if the container or its pipe ends too soon.
TRAINER = """\
import os, pathlib, signal, sys, time
def save(*_):
    time.sleep(0.2)
    print("saving", flush=True)
    pathlib.Path("checkpoint").write_text(" ".join(sys.argv[1:]))
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
os.write(2, b"training\\n")
time.sleep(60)
"""

# Stands in for the pod's process 1: adopts orphans, and signals only the container's first process.
PAUSE = """\
import ctypes, os, signal, subprocess, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
first = subprocess.Popen(sys.argv[1:])
signal.signal(signal.SIGTERM, lambda *_: os.kill(first.pid, signal.SIGTERM))
while (ended := os.wait())[0] != first.pid:
    pass
sys.exit(os.waitstatus_to_exitcode(ended[1]))
"""


def container_argv(folder, script=None, words=()):
    options = {"name": "train", "topology": "2x2x1", "words": words}
    options |= {"script_file": str(folder / script)} if script else {}
    *shipped, jobset = build_manifests(from_options(options, Settings()), None)
    assert at(jobset, POD)["shareProcessNamespace"] is True
    (folder / "mounted").mkdir()
    for name, text in (shipped[0]["data"] if shipped else {}).items():
        (folder / "mounted" / name).write_text(text)
    command = at(jobset, CONTAINER)["command"]
    return [word.replace("$$", "$").replace("/tpuctl/", f"{folder}/mounted/") for word in command]


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (None, ""),
        ("train.py", TRAINER),
        ("run.sh", 'python3 trainer.py "$@" | tee log\n'),
        ("run.sh", 'set -e\r\npython3 trainer.py "$@" && touch uploaded\r\n'),
        ("my run", '\ufeff#!/bin/sh -e\npython3 trainer.py "$@"\ntouch uploaded\n'),
    ],
    ids=["command", "python", "pipeline", "crlf", "shebang"],
)
def test_sigterm_reaches_the_trainer_and_the_container_outlasts_its_checkpoint(tmp_path, script, text):
    (tmp_path / "trainer.py").write_text(TRAINER)
    if script:
        (tmp_path / script).write_bytes(text.encode())
    argv = container_argv(tmp_path, script, ["step 1"] if script else ["python3", "trainer.py", "step 1"])
    options = {
        "cwd": tmp_path,
        "stderr": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "start_new_session": True,
    }
    with subprocess.Popen([sys.executable, "-c", PAUSE, *argv], **options) as pod:
        try:
            assert pod.stderr.readline() == b"training\n"
            pod.terminate()
            assert pod.wait(30) == 143
        finally:
            with suppress(ProcessLookupError):
                os.killpg(pod.pid, signal.SIGKILL)
    assert (tmp_path / "checkpoint").read_text() == "step 1"
    assert not (tmp_path / "uploaded").exists()


def test_a_script_keeps_its_exit_code_and_output(tmp_path):
    (tmp_path / "run.sh").write_text('echo "$(echo $1)" | tee log\nexit 42\n')
    done = subprocess.run(container_argv(tmp_path, "run.sh", ["$$"]), cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (42, b"$$\n", b"")


@pytest.mark.parametrize(("devices", "code"), [(16, 0), (8, 1)])
def test_the_smoke_test_fails_unless_every_device_is_seen(tmp_path, devices, code):
    (tmp_path / "jax.py").write_text(f"device_count = lambda: {devices}\nlocal_device_count = lambda: 8\n")
    for name, line in (("pip", "true"), ("python", f'exec "{sys.executable}" "$@"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(smoke_test(8), cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == code
    assert f"Global device count: {devices}" in done.stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.sh", b"\n", "empty"),
        ("a", b"echo", "what runs"),
        ("a.sh", b"\x7fELF\0", "UTF-8"),
        ("a.py", None, "512 KiB"),
    ],
)
def test_a_script_that_cannot_be_shipped_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content or b"#" * 600_000)
    with pytest.raises(UsageError, match=message):
        read_script(str(tmp_path / name))
