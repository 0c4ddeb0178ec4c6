"""Compile aioucx's extension modules: every `.pyx`, and every other module that has a `.pxd`.

With no options they are put beside their sources, and only what has changed is compiled. Python
prefers them to the sources from then on, so run this again after an edit, or use --clean.
It needs Cython, setuptools and a C compiler, and heeds CC, CFLAGS and LDFLAGS.
"""

import argparse
import gc
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Distribution, Extension
from setuptools.errors import CompileError

PACKAGE = Path("aioucx")
SHARED = "aioucx._cython"  # holds Cython's support code once, for all the modules
DIRECTIVES = {
    "language_level": 3,
    "binding": False,  # smaller code; no public function is compiled
    "auto_pickle": False,
    "infer_types": True,  # a local variable has the type of what it is given
    "nonecheck": True,  # a bug raises as it does in Python, and does not crash
    "overflowcheck": True,  # likewise where a C integer is too narrow
    "annotation_typing": False,  # annotations are for mypy; C types come from the .pxd
}
FLAGS = ["-O2", "-g0", "-fno-plt", "-pipe"]
# Cython's C is mostly calls into Python, with a branch after each. These passes take a quarter of
# GCC's time, and make a send and a receive no faster.
GCC_FLAGS = [
    "-fno-code-hoisting",
    "-fno-crossjumping",
    "-fno-expensive-optimizations",
    "-fno-gcse",
    "-fno-ipa-icf",
    "-fno-rerun-cse-after-loop",
    "-fno-schedule-insns2",
    "-fno-thread-jumps",
    "-fno-tree-pre",
    "-fno-tree-tail-merge",
    "-fno-tree-vectorize",
    "-fno-tree-vrp",
    '-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("Og")))',  # the code that runs at import
]


def find_extensions(flags: list[str]) -> list[Extension]:
    sources = {path.with_suffix(".py") for path in PACKAGE.rglob("*.pxd")}
    twins = set(PACKAGE.rglob("*.pyx"))
    sources = twins | {path for path in sources if path.with_suffix(".pyx") not in twins}
    # The largest go first, so that no core is left with one at the end.
    ordered = sorted(filter(Path.exists, sources), key=lambda path: -path.stat().st_size)
    return [Extension(SHARED, [], extra_compile_args=flags)] + [
        Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=flags)
        for path in ordered
    ]


def compile_c(extensions: list[Extension], work: Path, into: Path, jobs: int) -> None:
    command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    command.build_temp, command.build_lib, command.parallel = str(work), str(into), jobs
    command.ensure_finalized()
    command.run()


def check_python() -> None:
    """Fail where the modules would compile, but be wrong."""
    if sys.maxsize < 2**32:
        sys.exit("aioucx is plain Python on a 32-bit system: its C types need 64 bits")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("aioucx is plain Python on a free-threaded build: its C code needs the GIL")


def check_compiler(flags: list[str]) -> None:
    """Raise `CompileError` unless C can be compiled with these flags."""
    with tempfile.TemporaryDirectory() as name:
        probe = Path(name, "probe.c")
        probe.write_text("#include <Python.h>\n")
        extension = Extension("probe", [str(probe)], extra_compile_args=flags)
        compile_c([extension], probe.parent, probe.parent, 1)


def choose_flags() -> list[str]:
    """Fail now if there is no compiler, and not after Cython's part of the work."""
    check_compiler(FLAGS)
    try:
        check_compiler(GCC_FLAGS)
    except CompileError:
        print("The compiler does not take GCC's flags, so the build goes on without them.")
        return FLAGS
    return FLAGS + GCC_FLAGS


def build(work: Path, into: Path) -> None:
    """Put all the modules under `into`, or none."""
    check_python()
    flags = choose_flags() + os.environ.get("CFLAGS", "").split()
    jobs = len(os.sched_getaffinity(0))
    gc.set_threshold(1_000_000)  # Cython would spend a sixth of its time in the collector
    extensions = cythonize(
        find_extensions(flags),
        build_dir=str(work / "c"),
        nthreads=jobs,
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
        shared_utility_features_disabled=["MemoryView"],  # no module has a typed memoryview
    )
    compile_c(extensions, work / "objects", work / "modules", jobs)
    remove_modules(into)
    for extension in extensions:
        stem = Path(*extension.name.split("."))
        (into / stem.parent).mkdir(parents=True, exist_ok=True)
        for module in (work / "modules").glob(f"{stem}.*"):
            shutil.copy(module, into / stem.parent)


def remove_modules(root: Path) -> None:
    for module in (root / PACKAGE).rglob("*.so"):
        module.unlink()


def main() -> None:
    root = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clean", action="store_true", help="go back to plain Python")
    parser.add_argument("--into", type=Path, default=root, help="where the modules go")
    parser.add_argument("--work", type=Path, default=root / "build", help="for C files and objects")
    options = parser.parse_args()
    work, into = options.work.resolve(), options.into.resolve()
    os.chdir(root)
    if options.clean:
        remove_modules(into)
    else:
        build(work, into)


if __name__ == "__main__":
    main()
