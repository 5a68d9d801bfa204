"""Ways to run each command against the cluster of world.py. Each succeeds there."""

import shlex

CASES = (
    "setup --dry-run",
    "doctor",
    "cleanup --all --dry-run",
    "credentials",
    "reservations list",
    "reservations blocks",
    "reservations sub-blocks",
    "reservations maintenance",
    "pools list",
    "pools create --dry-run",
    "pools delete --all --dry-run",
    "capacity",
    "capacity --topology 2x2x2",
    "submit new --topology 2x2x2",
    "submit new --topology 2x2x2 --dry-run",
    "lint job.yaml",
    "jobs list",
    "jobs describe train",
    "jobs why waiting",
    "jobs wait train --for running",
    "jobs logs train",
    "jobs suspend train",
    "jobs resume train",
    "jobs delete train --yes",
    "slices list",
    "slices describe {slice}",
    "slices trace train --no-follow",
    "slices create mine --topology 2x2x1 --dry-run",
    "slices delete {slice} --evict --no-wait --yes",
    "slices prune --yes",
    "metrics",
    "classes list",
    "classes describe batch",
    "classes create other --rule family=n4 --yes",
    "classes delete batch --yes",
    "classes default",
    "classes guard --admin group:platform@example.com --yes",
    "classes explain -f pod.yaml",
    "gpu list",
    "gpu submit other --core 25 --memory 2Gi --image infer",
    "gpu env {pod}",
    "gpu verify {pod}",
    "gpu why {pod}",
    "gpu doctor",
    "gpu setup --dry-run",
    "gpu alerts",
)

# They reach no cluster but the one they start, and have tests of their own.
SELF_CONTAINED = ("demo", "sandbox run", "sandbox up", "sandbox down", "sandbox fault")


def words(case, **values):
    return shlex.split(case.format(**values))
