"""The machine and the software that a trial ran on. Nothing here names a host, user or path."""

import contextlib
import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, entry_points, version
from importlib.util import find_spec
from pathlib import Path

from recbench.registry.code_hash import VERSIONED_LIBRARIES, hash_package

_NUMERICAL_LIBRARIES = ("numba", "numpy", "scipy", "torch")


@cache
def get_environment(libraries: tuple[str, ...]) -> dict[str, str]:
    """Return the processor, the system, and the versions of Python, plugin packages and `libraries`."""
    from llvmlite.binding import get_host_cpu_name

    plugin_packages = {
        entry_point.dist.name: entry_point.dist.version
        for entry_point in entry_points(group="recbench")
        if entry_point.dist
    }
    packages = plugin_packages | {name: version(name) for name in (*_NUMERICAL_LIBRARIES, *libraries)}
    machine = {
        "processor": f"{platform.machine()} {get_host_cpu_name()}",
        "system": platform.system(),
        "python": platform.python_version(),
    }
    return machine | dict(sorted(packages.items()))


def get_software_versions(libraries: tuple[str, ...]) -> dict[str, str]:
    """Return the versions and code hashes that must match between a run and its cluster workers."""
    versions = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name in (*VERSIONED_LIBRARIES, "cloudpickle", *libraries):
        with contextlib.suppress(PackageNotFoundError):
            versions[name] = version(name)
    # Hashed, because a clone's version does not change with its code.
    for package in (
        "recbench",
        *(entry_point.module.partition(".")[0] for entry_point in entry_points(group="recbench")),
    ):
        if (spec := find_spec(package)) and spec.origin:
            origin = Path(spec.origin)
            location = origin.parent if spec.submodule_search_locations else origin
            versions[f"the code of {package}"] = hash_package(location)[:8]
    return versions
