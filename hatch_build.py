"""Compiles the kernels of the commonest models while the package is built."""

import os
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        # pip's build environment is on PYTHONPATH.
        paths = filter(None, [str(Path(self.root, "src")), os.environ.get("PYTHONPATH")])
        command = [sys.executable, "-m", "tensortide_services.demo.precompile"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, check=True)
        build_data["artifacts"].append("*.nbc")
