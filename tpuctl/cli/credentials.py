"""`tpuctl credentials`: a kubeconfig entry, with or without gcloud."""

from enum import StrEnum
from typing import Annotated

import typer

from tpuctl.cli.command import Invocation, Uses, command, group

app = group()


class Plugin(StrEnum):
    tpuctl = "tpuctl"
    gcloud = "gcloud"


@command(
    app,
    "credentials",
    example="tpuctl credentials --project my-project --location us-central1 --cluster fleet --endpoint dns",
    uses=Uses.CLUSTER | Uses.GOOGLE | Uses.NAMESPACE,
)
def credentials(
    run: Invocation,
    plugin: Annotated[
        Plugin | None, typer.Option(help="What gives kubectl its token. Default: gcloud if you use it.")
    ] = None,
    switch: Annotated[bool, typer.Option(help="Make the entry the current context.")] = True,
    exec_credential: Annotated[bool, typer.Option("--exec-credential", hidden=True)] = False,
) -> None:
    """Add the cluster to the kubeconfig, keeping every other entry. No token is stored."""
    from tpuctl.provision import credentials as operations

    if exec_credential:
        run.out.output = "json"
        run.out.data(operations.exec_credential(run.session.google))
        return
    entry = operations.write_entry(run.session, plugin.value if plugin else None, switch=switch)
    current = " It is the current context." if entry.current else ""
    run.out.show(entry, lambda: [f"Context {entry.context} {entry.action} in {entry.file}.{current}"])
