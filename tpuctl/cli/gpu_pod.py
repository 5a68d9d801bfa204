"""The options of `gpu submit` that are not about the GPU. They mean what they mean to `tpuctl submit`."""

from dataclasses import dataclass
from typing import Annotated

from tpuctl.cli import pod_options
from tpuctl.cli.command import Text, option
from tpuctl.cli.trailing import Words
from tpuctl.gpu.workload import PodParts
from tpuctl.jobs.names import require_object_name
from tpuctl.jobs.submission import build, request
from tpuctl.jobs.submission.script import missing_shell
from tpuctl.jobs.submission.variables import parse_secrets, read_variables


@dataclass(frozen=True)
class PodOptions:
    image: Annotated[str, option("--image", "IMAGE", "Container image.")]
    words: Words = None
    env: pod_options.Variables = None
    env_files: pod_options.VariableFiles = None
    secrets: pod_options.Secrets = None
    cpu: Annotated[Text, option("--cpu", "CORES", "CPU request of each pod.")] = None
    host_memory: Annotated[Text, option("--host-memory", "SIZE", "RAM of each pod, such as 32Gi.")] = None
    mounts: pod_options.Mounts = None
    service_account: pod_options.ServiceAccount = None
    pull_secrets: pod_options.PullSecrets = None

    def parts(self, *, own_shm: bool) -> PodParts:
        if problem := missing_shell(self.words or ()):
            raise problem
        secrets, whole_secrets = parse_secrets(self.secrets or [])
        variables = read_variables(self.env_files or [], self.env or []) | secrets
        mounts = [request.parse_mount(text) for text in self.mounts or ()]
        volumes, volume_mounts = build.volumes_of(mounts, own_shm=own_shm)
        account, pull_secrets = self.service_account, dict.fromkeys(self.pull_secrets or ())
        cpu = None if self.cpu is None else request.parse_cpu(self.cpu)
        memory = None if self.host_memory is None else request.parse_memory(self.host_memory)
        return PodParts(
            annotations=build.mount_annotations(mounts),
            spec={
                "serviceAccountName": None
                if account is None
                else require_object_name(account, "ServiceAccount"),
                "imagePullSecrets": [{"name": require_object_name(name, "Secret")} for name in pull_secrets],
                "volumes": volumes,
            },
            container={
                "image": request.parse_image(self.image),
                "command": [build.literal(word) for word in self.words or ()],
                "env": [{"name": name, **build.variable_source(value)} for name, value in variables.items()],
                "envFrom": [{"secretRef": {"name": name}} for name in whole_secrets],
                "volumeMounts": volume_mounts,
            },
            requests={"cpu": cpu, "memory": memory},
            limits={"memory": memory},
        )
