"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Blocks fenced as `sh` work in a sandbox that is set up. Other fences need something more."""
    return "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_in_order(lab, page):
    script = examples(page)
    with lab.sandbox(sub_blocks=16, gpu_nodes=2 if "tpuctl gpu" in script else 0) as sandbox:
        sandbox.run("setup", "--yes", check=True)
        result = sandbox.program("bash", "-exo", "pipefail", "-c", script)
    assert result.code == 0, result.err[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_messages_name_real_ones():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    sources = "".join(path.read_text() for path in ROOT.glob("tpuctl/**/*.py"))
    assert pages <= set(re.findall(r"docs/[\w-]+\.md", (ROOT / "README.md").read_text()))
    assert set(re.findall(r"docs/[\w-]+\.md", sources)) <= pages
