"""Adds the extension modules to a wheel. If any cannot be built, the wheel is plain Python."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SWITCH = "AIOUCX_NO_EXTENSIONS"


def wants_extensions() -> bool:
    switched_off = os.environ.get(SWITCH, "").strip().lower() not in ("", "0", "false", "no", "off")
    return not switched_off and sys.platform == "linux" and sys.implementation.name == "cpython"


class ExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        # In an editable install, compiled modules would hide later edits of their sources.
        if version == "editable" or not wants_extensions():
            return
        work, into = Path(self._scratch.name, "work"), Path(self._scratch.name, "modules")
        script = Path(self.root, "build_extensions.py")
        if subprocess.run([sys.executable, script, "--work", work, "--into", into]).returncode:
            self.app.display_warning("aioucx could not be compiled, so it will be plain Python")
            return
        build_data.update(pure_python=False, infer_tag=True)
        for module in into.rglob("*.so"):
            build_data["force_include"][str(module)] = str(module.relative_to(into))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
