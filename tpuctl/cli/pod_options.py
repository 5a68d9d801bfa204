"""Options that `submit` and `gpu submit` share."""

from typing import Annotated

from tpuctl.cli.command import Text, Texts, option

Variables = Annotated[Texts, option("--env -e", "NAME=VALUE", "Set a variable.")]
VariableFiles = Annotated[Texts, option("--env-file", "FILE", "Set the variables in a .env file.")]
Secrets = Annotated[Texts, option("--secret", "[NAME=]SECRET[:KEY]", "Set variables from a Secret.")]
Mounts = Annotated[Texts, option("--mount", "SOURCE:PATH[:ro]", "Mount gs://BUCKET or pvc:CLAIM.")]
ServiceAccount = Annotated[Text, option("--service-account", "NAME", "The pods' ServiceAccount.")]
PullSecrets = Annotated[Texts, option("--pull-secret", "NAME", "Secret to pull the image with.")]
