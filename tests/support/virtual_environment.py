"""A throwaway environment on top of this one, into which tests install packages without a network."""

import os
import subprocess
import sys
import sysconfig
import venv


def create_venv_shell(directory):
    """A function that runs a shell script in `directory`, with that environment active."""
    home = directory / ".env"
    venv.create(home, symlinks=True)
    packages = next(home.glob("lib/python*/site-packages"))
    (packages / "parent.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for command in ("pip", "pytest", "recbench"):
        (home / "bin" / command).write_text(f'#!/bin/sh\nexec "{home}/bin/python" -m {command} "$@"\n')
        (home / "bin" / command).chmod(0o755)
    # pip reads the second of these the other way round.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    variables = os.environ | offline | {"PATH": f"{home}/bin{os.pathsep}{os.environ['PATH']}"}

    def shell(script):
        ended = subprocess.run(
            ["sh", "-ec", script], cwd=directory, env=variables, capture_output=True, text=True
        )
        sys.stderr.write(ended.stderr)
        assert ended.returncode == 0, ended.stdout
        return ended.stdout

    return shell
