"""The manifests in templates/."""

from pathlib import Path

from tpuctl.documents import bodies, read_documents
from tpuctl.manifests import Manifest

_PACKAGE = Path(__file__).parent.parent


def load_template(name: str) -> list[Manifest]:
    """A fresh copy. A wheel has the folder inside the package, and a checkout beside it."""
    folder = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"
    return bodies(read_documents(str(folder / f"{name}.yaml")))
