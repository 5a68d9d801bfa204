"""The kubelet of every sandbox node: it starts, restarts and ends pods, but runs nothing."""

import time
from collections.abc import Callable

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import Addons, addon_of
from tpuctl.sandbox.cluster.nodes import is_ours
from tpuctl.sandbox.cluster.objects import (
    Obj,
    ensure,
    holds,
    is_deleting,
    set_condition,
    stamp,
    uid_of,
)
from tpuctl.sandbox.cluster.pods import has_ended
from tpuctl.sandbox.cluster.runs import Run, plan_run
from tpuctl.sandbox.cluster.store import Store
from tpuctl.sandbox.serving import LOOPBACK

MISSING_IMAGE = "does-not-exist"
_BACKOFF_SECONDS = 1.0
_SIGTERM_EXIT = 143


class Kubelet:
    def __init__(self, store: Store, addons: Addons, *, every_node: bool) -> None:
        self._store = store
        self._addons = addons
        self._every_node = every_node
        self._runs: dict[str, dict[str, list[Run]]] = {}
        self._reported: dict[str, object] = {}
        self.on_run: list[Callable[[Obj, Obj, Run], None]] = []

    def runs(self, pod: Obj, container: str) -> list[Run]:
        return self._runs.get(uid_of(pod), {}).get(container, [])

    def reconcile(self) -> None:
        pods = {uid_of(pod): pod for pod in self._store.all("Pod") if self._is_served(pod)}
        for uid in self._runs.keys() - pods.keys():
            self._kill(self._runs.pop(uid))
            self._reported.pop(uid, None)
        # A deleted pod is first reported as ended, so that its Job can count the failure.
        leaving = [pod for pod in pods.values() if is_deleting(pod) and has_ended(pod)]
        self._store.finish_deleting(leaving)
        changed = [pod for pod in pods.values() if not has_ended(pod) and self._advance(pod)]
        self._store.each(changed, self._report, together=True)

    def _is_served(self, pod: Obj) -> bool:
        if not (host := pod["spec"].get("nodeName")):
            return False
        return self._every_node or is_ours(self._store.get("Node", host))

    @staticmethod
    def _kill(runs: dict[str, list[Run]]) -> None:
        for history in runs.values():
            history[-1].kill(_SIGTERM_EXIT)

    def _advance(self, pod: Obj) -> bool:
        """Moves the pod's containers on in time; says whether its status is now out of date."""
        runs = self._runs.setdefault(uid_of(pod), {})
        if is_deleting(pod):
            self._kill(runs)
            return True
        for container in pod["spec"]["containers"]:
            if MISSING_IMAGE not in container.get("image", ""):
                self._advance_container(pod, container, runs)
        return self._reported.get(uid_of(pod)) != _progress(runs)

    def _advance_container(self, pod: Obj, container: Obj, runs: dict[str, list[Run]]) -> None:
        history = runs.get(container["name"], [])
        if history and self._addons.is_crashed(pod):
            history[-1].kill(1)
        if not history or self._restart_is_due(pod, history):
            run = plan_run(pod, container, len(history), self._addons.launch(pod))
            if history and run.error and run.error == history[-1].error and len(history) > 2:
                return  # a crash loop rests until what it read changes
            for call in self.on_run:
                call(pod, container, run)
            runs[container["name"]] = history = [*history, run]
        last = history[-1]
        if not last.is_over:
            self._store.wake_in(last.ends - time.time())
        elif _restarts(pod, last):
            self._store.wake_in(last.ends + _BACKOFF_SECONDS - time.time())

    @staticmethod
    def _restart_is_due(pod: Obj, history: list[Run]) -> bool:
        backoff = 0 if addon_of(pod) else _BACKOFF_SECONDS
        return history[-1].ends + backoff <= time.time() and _restarts(pod, history[-1])

    def _report(self, pod: Obj) -> None:
        runs = self._runs[uid_of(pod)]
        progress = _progress(runs)
        statuses = [_status(pod, c, runs.get(c["name"], [])) for c in pod["spec"]["containers"]]
        ready = all(status["ready"] for status in statuses)
        phase = _phase(pod, statuses)
        with self._store.edit(pod) as draft:
            status = ensure(draft, "status")
            status.update(phase=phase, containerStatuses=statuses, hostIP=LOOPBACK)
            status.setdefault("startTime", stamp())
            if not holds(draft, "PodScheduled"):
                set_condition(draft, "PodScheduled", True, "")
            reason = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(
                phase, "" if ready else "ContainersNotReady"
            )
            for kind in ("ContainersReady", "Ready"):
                set_condition(draft, kind, ready, reason)
        self._reported[uid_of(pod)] = progress


def _progress(runs: dict[str, list[Run]]) -> object:
    return [(len(history), history[-1].is_over) for history in runs.values()]


def _restarts(pod: Obj, run: Run) -> bool:
    policy = pod["spec"].get("restartPolicy", "Always")
    wanted = policy == "Always" or (policy == "OnFailure" and run.exit_code != 0)
    return wanted and not is_deleting(pod)


def previous_run(pod: Obj, history: list[Run]) -> Run | None:
    """While a container waits to restart, its last run already counts as the previous one."""
    ended = history if history and history[-1].is_over and _restarts(pod, history[-1]) else history[:-1]
    return ended[-1] if ended else None


def _terminated(run: Run) -> Obj:
    return {
        "terminated": {
            "exitCode": run.exit_code,
            "reason": "Error" if run.exit_code else "Completed",
            "startedAt": stamp(run.started),
            "finishedAt": stamp(run.ends),
        }
    }


def _status(pod: Obj, container: Obj, history: list[Run]) -> Obj:
    image = container.get("image", "")
    running = bool(history) and not history[-1].is_over
    previous = previous_run(pod, history)
    if not history:
        message = f'Back-off pulling image "{image}"'
        state: Obj = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
    elif running:
        state = {"running": {"startedAt": stamp(history[-1].started)}}
    elif _restarts(pod, history[-1]):
        message = f"back-off restarting failed container={container['name']}"
        state = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
    else:
        state = _terminated(history[-1])
    return {
        "name": container["name"],
        "image": image,
        "imageID": "",
        "ready": running,
        "started": running,
        "restartCount": max(len(history) - 1, 0),
        "state": state,
        "lastState": _terminated(previous) if previous else {},
    }


def _phase(pod: Obj, statuses: list[Obj]) -> str:
    exit_codes = [dig(status, "state", "terminated", "exitCode") for status in statuses]
    if None not in exit_codes or is_deleting(pod):
        return "Succeeded" if set(exit_codes) == {0} else "Failed"
    reasons = [dig(status, "state", "waiting", "reason") for status in statuses]
    return "Pending" if "ImagePullBackOff" in reasons else "Running"
