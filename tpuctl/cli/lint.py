"""`tpuctl lint`."""

from typing import Annotated

import typer

from tpuctl.classes import lint as class_lint
from tpuctl.cli.command import Invocation, Uses, command, group
from tpuctl.cli.layout import finding_lines
from tpuctl.documents import read_documents
from tpuctl.errors import UsageError
from tpuctl.gpu import lint as gpu_lint
from tpuctl.jobs.linting import lint as job_lint
from tpuctl.reports import Finding, counted, has_errors

app = group()

LINTERS = (job_lint.lint_document, class_lint.lint_document, gpu_lint.lint_document)


@command(
    app, "lint", uses=Uses.NOTHING, example="tpuctl lint train.yaml\nenvsubst < train.yaml | tpuctl lint -"
)
def lint(
    run: Invocation,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="YAML or JSON manifests; - is stdin.")
    ],
) -> int:
    """Check workloads, ComputeClasses and GPU pods, offline. Exits 1 if there is an error."""
    findings: list[Finding] = []
    checked = unreadable = 0
    for path in files:
        try:
            if not (documents := read_documents(path)):
                raise UsageError(
                    f"{path} holds no manifest.", fix="Check the path, or what should have written it."
                )
        except UsageError as error:
            run.out.error(error)
            unreadable += 1
            continue
        checked += len(documents)
        findings += [finding for document in documents for linter in LINTERS for finding in linter(document)]
    if checked:
        run.out.show(findings, lambda: finding_lines(findings, run.out.width))
        errors, warnings = (sum(item.severity == kind for item in findings) for kind in ("error", "warning"))
        run.out.info(
            f"Checked {counted(checked, 'document')}: "
            f"{counted(errors, 'error')}, {counted(warnings, 'warning')}."
        )
    return UsageError.exit_code if unreadable else int(has_errors(findings))
