"""People and service accounts, as options name them and as RBAC binds them."""

import re

from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.manifests import Manifest


def parse_subject(text: str) -> Manifest:
    if match := re.fullmatch(r"serviceaccount:([-a-z0-9]+)[/:]([-a-z0-9.]+)", text):
        return {"kind": "ServiceAccount", "name": match[2], "namespace": match[1]}
    if text.isprintable() and (match := re.fullmatch(r"(user|group):(\S+)|([^\s:]+@[^\s:]+)", text)):
        kind = "Group" if match[1] == "group" else "User"
        return {"apiGroup": resources.ROLE.group, "kind": kind, "name": match[2] or match[3]}
    fix = "Write user:EMAIL, group:EMAIL or serviceaccount:NAMESPACE/NAME."
    raise UsageError(f"{text!r} does not name a user, a group or a service account.", fix=fix)
