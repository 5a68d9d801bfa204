"""The pool options of earlier set-ups, kept in the cluster.

Without them, a bare rerun would spread over the whole reservation, and mend a pool with other settings.
"""

import dataclasses
from typing import Any

import msgspec

from tpuctl.errors import UsageError
from tpuctl.kube import resources
from tpuctl.manifests import Manifest, dig
from tpuctl.provision.hardware.pool_request import PoolRequest
from tpuctl.provision.installation.steps import Step, plan_edit
from tpuctl.session import Session

PART = "options"
_NAME, _NAMESPACE, _KEY = "tpuctl-setup", "kube-system", "pools.json"
_RESERVATION = ("reservation", "reservation_project", "zone")
_SELECTION = ("blocks", "sub_blocks", "count", "healthy_only", "by")
_FOR_ONE_RUN = ("recreate", "parallel")


class _Memory(msgspec.Struct):
    reservation: dict[str, str] = msgspec.field(default_factory=dict)
    options: dict[str, Any] = msgspec.field(default_factory=dict)


def _read(session: Session) -> tuple[Manifest | None, _Memory]:
    live = session.kube.find(resources.CONFIG_MAP, _NAME, _NAMESPACE, into=Manifest)
    try:
        memory = msgspec.json.decode(dig(live, "data", _KEY, default="{}"), type=_Memory)
        msgspec.convert(memory.options, PoolRequest)
    except msgspec.DecodeError as error:
        message = f"ConfigMap {_NAMESPACE}/{_NAME} is damaged: {error}."
        raise UsageError(message, fix="Delete it, and give setup its pool options again.") from error
    return live, memory


def _use_reservation(session: Session, memory: _Memory) -> dict[str, str]:
    """The settings' reservation, or else the remembered one, which then becomes the session's."""
    named = {key: value for key in _RESERVATION if (value := getattr(session.settings, key))}
    if not named.items() <= memory.reservation.items():
        return named
    known = {key: value for key, value in memory.reservation.items() if key in _RESERVATION}
    session.settings = msgspec.structs.replace(session.settings, **known)
    return known


def recall_reservation(session: Session) -> None:
    _use_reservation(session, _read(session)[1])


def recall(session: Session, request: PoolRequest, *, forget: bool) -> tuple[PoolRequest, list[Step]]:
    """The request with earlier choices filled in, and the step that keeps it for the next run."""
    live, memory = _read(session)
    memory = _Memory() if forget else memory
    reservation = _use_reservation(session, memory)
    defaults = dataclasses.asdict(PoolRequest())
    given = {key: value for key, value in dataclasses.asdict(request).items() if value != defaults[key]}
    # A selection stands or falls whole, and means nothing in another reservation.
    reselects = given.keys() & _SELECTION or reservation != memory.reservation
    earlier = {key: value for key, value in memory.options.items() if not (reselects and key in _SELECTION)}
    if kept := [key.replace("_", " ") for key in earlier if key not in given]:
        session.reporter.info(
            f"Keeping earlier pool options ({', '.join(kept)}); --reset-pool-options drops them."
        )
    merged = earlier | given
    options = {key: value for key, value in merged.items() if key not in _FOR_ONE_RUN}
    text = msgspec.json.encode(_Memory(reservation, options), order="sorted").decode()

    def note(config_map: Manifest) -> list[str]:
        changed = config_map.get("data") != {_KEY: text}
        config_map["data"] = {_KEY: text}
        return ["remember the pool options"] if changed else []

    blank = resources.CONFIG_MAP.manifest(_NAME, _NAMESPACE)
    steps = [plan_edit(PART, blank, live, note, adopt=False)] if live or reservation or options else []
    return msgspec.convert(merged, PoolRequest), steps
