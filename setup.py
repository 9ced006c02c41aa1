"""Builds the CPU kernels. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

SOURCES = Path("kernels/tabs_kernels")


class BuildWithOpenMP(build_ext):
    """OpenMP shares torch's thread pool. A compiler without it still gets a one-thread kernel."""

    def build_extension(self, ext: Extension) -> None:
        plain_flags = ext.extra_compile_args
        ext.extra_compile_args, ext.extra_link_args = [*plain_flags, "-fopenmp"], ["-fopenmp"]
        try:
            super().build_extension(ext)
        except CCompilerError:
            ext.extra_compile_args, ext.extra_link_args = plain_flags, []
            super().build_extension(ext)


setup(
    ext_modules=[
        Extension(
            "tabs_kernels._native",
            sources=sorted(path.as_posix() for path in SOURCES.rglob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.rglob("*.h")),
            # No -march: the instruction set is chosen at run time. No -ffast-math: NaN must be seen.
            extra_compile_args=["-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildWithOpenMP},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
