"""Makes Python import a project from the copy that a Rota job runs in.

An editable install names the project's own folder, and so may a script. Python runs this
file at its start, because the job has the file's folder on PYTHONPATH.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery

HERE = os.path.dirname(os.path.abspath(__file__))
ROOT = os.readlink(os.path.join(HERE, "..", "root"))
COPY = os.path.realpath(os.path.join(HERE, "..", "copy"))
# The tables in which the finders of setuptools, editables and scikit-build keep their paths.
TABLES = ("MAPPING", "NAMESPACES", "_redirections", "known_source_files")


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _copied(path: str, root: str = ROOT) -> str:
    """Gives the copy's own path for one in the project, and any other path unchanged."""
    real, root = os.path.realpath(path), os.path.realpath(root)
    if not _is_in(real, root) or _is_in(real, COPY):
        return path
    inside = os.path.realpath(COPY + real[len(root) :])
    exists = os.path.exists(inside) or os.path.exists(inside + ".py")
    return inside if exists and _is_in(inside, COPY) else path


def _project_name(folder: str) -> str | None:
    import re

    for name in ("pyproject.toml", "setup.cfg", "setup.py"):
        found = re.search(r"""\bname\s*=\s*["']?([\w.-]+)""", _read(folder, name))
        if found:
            return found.group(1)
    return None


def _installed(path: str) -> str:
    """As `_copied`, for an editable install, which may since have been made from another clone."""
    inside = _copied(path)
    above = os.path.realpath(path)
    while inside == path and above != os.sep:
        name = _project_name(above)
        if name:
            return _copied(path, above) if name == _project_name(COPY) else path
        above = os.path.dirname(above)
    return inside


def _redirect_path_files() -> None:
    """Python has passed over the lines of .pth files that name a folder which this node lacks."""
    sites = [path for path in sys.path if path.endswith("-packages")]
    for site in filter(os.path.isdir, sites):
        names = sorted(name for name in os.listdir(site) if name.endswith(".pth"))
        for line in "\n".join(_read(site, name) for name in names).splitlines():
            if line.startswith(os.sep):
                path = os.path.normpath(line.strip())
                inside = _installed(path)
                if path in sys.path:
                    sys.path[sys.path.index(path)] = inside
                elif inside != path:
                    sys.path.append(inside)


def _redirect_finders() -> None:
    for finder in sys.meta_path:
        holders = (finder, sys.modules.get(getattr(finder, "__module__", "")))
        tables = [getattr(holder, name, None) for holder in holders for name in TABLES]
        for table in [table for table in tables if isinstance(table, dict)]:
            for key, value in table.items():
                if isinstance(value, list):
                    value[:] = map(_installed, value)
                elif isinstance(value, str) and value.startswith(os.sep):
                    table[key] = _installed(value)


def _finder_in_copy(path: str) -> object:
    """Serves the folders that a script adds to sys.path itself."""
    inside = _copied(path) if os.path.isabs(path) else path
    if inside == path or not os.path.isdir(inside):
        raise ImportError
    return machinery.FileFinder(
        inside,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _run_hidden_sitecustomize() -> None:
    later = sys.path[sys.path.index(HERE) + 1 :] if HERE in sys.path else []
    spec = machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


_redirect_path_files()
_redirect_finders()
sys.path_hooks.insert(0, _finder_in_copy)  # type: ignore[arg-type]
sys.path_importer_cache.clear()
_run_hidden_sitecustomize()
