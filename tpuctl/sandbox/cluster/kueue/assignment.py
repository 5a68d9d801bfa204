"""Choosing flavors and nodes for a Workload, given the Workloads that already hold quota."""

from collections import Counter, defaultdict

from tpuctl.manifests import dig
from tpuctl.sandbox.cluster.addons import Launch
from tpuctl.sandbox.cluster.kueue.placement import DoesNotFit, Request, place
from tpuctl.sandbox.cluster.kueue.queues import flavor_quotas, quota_used
from tpuctl.sandbox.cluster.kueue.workload import assigned_hosts, cluster_queue_of, compress
from tpuctl.sandbox.cluster.matching import (
    PREFERRED_AFFINITY,
    Amounts,
    amounts,
    has_labels,
    is_schedulable,
    quantity,
    requests,
    times,
)
from tpuctl.sandbox.cluster.objects import Obj, clone, group_by, labels_of, name_of
from tpuctl.sandbox.cluster.store import Store
from tpuctl.tpu import labels

_TOPOLOGY_FIELDS = {"required", "preferred", "podSetSliceRequiredTopology"}


def counted_requests(pod_set: Obj, launch: Launch) -> Amounts:
    ignored = tuple(dig(launch.config, "resources", "excludeResourcePrefixes") or ())
    total = times(requests(pod_set["template"]["spec"]), pod_set["count"])
    return +Counter({name: total[name] for name in total if not name.startswith(ignored)})


def quantities(resources: Amounts) -> dict[str, str]:
    return {name: quantity(name, amount) for name, amount in resources.items()}


class Assigner:
    """Good for one attempt: it counts what it hands out as used."""

    def __init__(self, store: Store, launch: Launch, queue: Obj, holders: list[Obj]) -> None:
        self._store = store
        self._launch = launch
        self._queue = queue
        self._quota_used = quota_used(w for w in holders if cluster_queue_of(w) == name_of(queue))
        self._node_used: defaultdict[str, Amounts] = defaultdict(Counter)
        for workload in holders:
            hosts = assigned_hosts(workload)
            for pod_set in workload["spec"]["podSets"]:
                self._occupy(pod_set, hosts.get(pod_set["name"], []))

    def assign(self, workload: Obj) -> list[Obj]:
        groups = group_by(workload["spec"]["podSets"], group_name).values()
        return [assignment for group in groups for assignment in self._assign_group(group)]

    def _occupy(self, pod_set: Obj, hosts: list[str]) -> None:
        wanted = {**requests(pod_set["template"]["spec"]), "pods": 1000}
        for host in hosts:
            self._node_used[host].update(wanted)

    def _assign_group(self, group: list[Obj]) -> list[Obj]:
        """A leader and its workers are placed as one, as the workers' template asks."""
        usages = [counted_requests(pod_set, self._launch) for pod_set in group]
        whole = {**group[-1], "count": sum(pod_set["count"] for pod_set in group)}
        try:
            flavors = self._choose_flavors(whole, sum(usages, Counter()))
            hosts = self._place(whole, set(flavors.values()))
        except DoesNotFit as error:
            message = f"couldn't assign flavors to pod set {group[0]['name']}: {error}"
            raise DoesNotFit(message, for_now=error.for_now) from None
        assignments = []
        for pod_set, usage in zip(group, usages, strict=True):
            own, hosts = hosts[: pod_set["count"]], hosts[pod_set["count"] :]
            self._occupy(pod_set, own)
            assignment = {
                "name": pod_set["name"],
                "count": pod_set["count"],
                "flavors": {resource: flavors[resource] for resource in usage},
                "resourceUsage": quantities(usage),
            }
            if own:
                chunks = [compress(Counter(own))]
                assignment["topologyAssignment"] = {"levels": [labels.HOSTNAME], "slices": chunks}
            assignments.append(assignment)
        return assignments

    def _choose_flavors(self, pod_set: Obj, usage: Amounts) -> dict[str, str]:
        groups = self._queue["spec"].get("resourceGroups") or ()
        if uncovered := set(usage).difference(*(group["coveredResources"] for group in groups)):
            raise DoesNotFit(f"resource {min(uncovered)} unavailable in ClusterQueue")
        chosen: dict[str, str] = {}
        for group in groups:
            if wanted := Counter({r: usage[r] for r in group["coveredResources"] if r in usage}):
                flavor = self._first_fitting(pod_set, wanted, group["flavors"])
                self._quota_used[flavor] += wanted
                chosen |= dict.fromkeys(wanted, flavor)
        return chosen

    def _first_fitting(self, pod_set: Obj, wanted: Amounts, quotas: list[Obj]) -> str:
        errors = []
        for quota in quotas:
            try:
                self._check_suits(pod_set, quota["name"])
                self._check_quota(wanted, quota)
            except DoesNotFit as error:
                errors.append(error)
            else:
                return str(quota["name"])
        message = ", ".join(sorted(map(str, errors)))
        raise DoesNotFit(message, for_now=any(error.for_now for error in errors))

    def _flavor(self, name: str) -> tuple[Obj, Obj | None]:
        spec = dig(self._store.get("ResourceFlavor", name), "spec") or {}
        return spec, self._store.get("Topology", spec.get("topologyName", ""))

    def _check_suits(self, pod_set: Obj, name: str) -> None:
        flavor, topology = self._flavor(name)
        request = pod_set.get("topologyRequest") or {}
        asked = {request[key] for key in _TOPOLOGY_FIELDS & request.keys()}
        selector = pod_set["template"]["spec"].get("nodeSelector") or {}
        if not has_labels({**(flavor.get("nodeLabels") or {}), **selector}, flavor.get("nodeLabels")):
            raise DoesNotFit(f"flavor {name} doesn't match node affinity")
        if topology is None:
            if asked:
                raise DoesNotFit(f'Flavor "{name}" does not support TopologyAwareScheduling')
        elif asked - {level["nodeLabel"] for level in topology["spec"]["levels"]}:
            raise DoesNotFit(f'Flavor "{name}" does not contain the requested level')
        elif not asked and not all(self._flavor(f["name"])[1] for f in flavor_quotas(self._queue)):
            raise DoesNotFit(f'Flavor "{name}" supports only TopologyAwareScheduling')

    def _check_quota(self, wanted: Amounts, quota: Obj) -> None:
        limits = amounts({each["name"]: each["nominalQuota"] for each in quota["resources"]})
        for name, amount in wanted.items():
            subject = f"quota for {name} in flavor {quota['name']}"
            if amount > limits[name]:
                raise DoesNotFit(
                    f"insufficient {subject}, previously considered podsets requests (0) + "
                    f"current podset request ({quantity(name, amount)}) > "
                    f"maximum capacity ({quantity(name, limits[name])})"
                )
            if (lack := self._quota_used[quota["name"]][name] + amount - limits[name]) > 0:
                message = f"insufficient unused {subject}, {quantity(name, lack)} more needed"
                raise DoesNotFit(message, for_now=True)

    def _place(self, pod_set: Obj, flavors: set[str]) -> list[str]:
        for flavor, topology in map(self._flavor, sorted(flavors)):
            if topology:
                nodes = [
                    node
                    for node in self._store.all("Node")
                    if is_schedulable(node) and has_labels(labels_of(node), flavor.get("nodeLabels"))
                ]
                request = self._request(pod_set, flavor, topology)
                return place(request, topology, nodes, self._node_used.__getitem__)
        return []

    def _request(self, pod_set: Obj, flavor: Obj, topology: Obj) -> Request:
        spec, asked = clone(pod_set["template"]["spec"]), pod_set.get("topologyRequest") or {}
        spec["tolerations"] = [*(spec.get("tolerations") or ()), *(flavor.get("tolerations") or ())]
        if not self._launch.gates.get("TASRespectNodeAffinityPreferred"):
            (dig(spec, *PREFERRED_AFFINITY[:-1]) or {}).pop(PREFERRED_AFFINITY[-1], None)
        unit = asked.get("podSetSliceRequiredTopology", topology["spec"]["levels"][-1]["nodeLabel"])
        size = asked.get("podSetSliceSize", 1)
        return Request(spec, pod_set["count"], asked.get("required"), unit, size)


def group_name(pod_set: Obj) -> str:
    return str(dig(pod_set, "topologyRequest", "podSetGroupName") or pod_set["name"])
