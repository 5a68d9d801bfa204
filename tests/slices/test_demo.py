"""The demo, as a newcomer runs it: with no account, no kubeconfig and no other program."""


def test_demo_tells_the_whole_story(tpuctl, tmp_path):
    out = tpuctl("demo", env={"PATH": tmp_path}, check=True).out
    story = (
        "$ tpuctl setup --yes",
        "4x8x8     ACTIVE",
        "■ 4 in use",
        "Not now.",
        "$ tpuctl sandbox fault fail-host",
        "! FAILED",
        "Admitted",
        "x 1 unhealthy",
        "$ tpuctl cleanup --yes",
    )
    position = 0
    for scene in story:
        assert scene in out[position:], out
        position = out.index(scene, position)
