"""Request bodies, built by Google's own message types so that a wrong field cannot be sent.

The libraries take seconds to import, so only a write that is really being sent comes here. The workload
policy, which every first setup makes, does not.
"""

import threading
from typing import Any

# Both libraries share protobuf modules, which do not survive being imported by two threads at once.
_importing = threading.Lock()


def gke_body(message: str, **fields: Any) -> dict[str, Any]:
    with _importing:
        from google.cloud.container_v1 import types
    return _serialised(getattr(types, message)(**fields))


def compute_body(message: str, **fields: Any) -> dict[str, Any]:
    with _importing:
        from google.cloud.compute_v1 import types
    return _serialised(getattr(types, message)(**fields))


def _serialised(message: Any) -> dict[str, Any]:
    import json

    text = type(message).to_json(
        message, use_integers_for_enums=False, always_print_fields_with_no_presence=False
    )
    return dict(json.loads(text))
