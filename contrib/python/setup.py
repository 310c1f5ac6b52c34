"""Builds the C library, its plugins and its command from this checkout, into the package."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

TOP = Path(__file__).resolve().parents[2]
CONFIGURE_AC = (TOP / "configure.ac").read_text()
os.environ.setdefault("CC", "gcc")  # as configure does; Python would name the one that built it


def install_library(build, stage):
    """With the prefix /usr, libtool adds no search path of its own to the relative one."""
    if not (TOP / "configure").exists():
        subprocess.run(["./autogen.sh"], cwd=TOP, check=True)
    build.mkdir(parents=True, exist_ok=True)
    options = ["--prefix=/usr", "--libdir=/usr/lib", "--disable-dependency-tracking"]
    options += shlex.split(os.environ.get("CONFIGURE_FLAGS", ""))
    subprocess.run([TOP / "configure", *options], cwd=build, check=True)
    make = ["make", f"-j{len(os.sched_getaffinity(0))}", f"DESTDIR={stage}"]
    make += ["lib_LTLIBRARIES=libfanwire.la", "bin_PROGRAMS=bin/fanwire"]
    make += [r"AM_LDFLAGS=-Wl,-rpath,\$$ORIGIN/../lib"]
    make += ["install-libLTLIBRARIES", "install-pluginLTLIBRARIES", "install-binPROGRAMS"]
    subprocess.run(make, cwd=build, check=True)


class BuildWithLibrary(build_ext):
    def build_extension(self, extension):
        work = Path(self.build_temp).resolve()
        installed = work / "stage/usr"
        install_library(work / "library", installed.parent)
        package = Path(self.get_ext_fullpath(extension.name)).parent
        for pattern in "bin/fanwire", "lib/libfanwire.so.?", "lib/fanwire/*.so":
            for file in installed.glob(pattern):
                copy = package / file.relative_to(installed)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        extension.library_dirs.append(str(installed / "lib"))
        super().build_extension(extension)


native = Extension(
    "fanwire._native",
    sources=sorted(str(source) for source in Path("native").glob("*.c")),
    include_dirs=[str(TOP / "core/include")],
    libraries=["fanwire", "m"],
    extra_compile_args=["-std=gnu23", "-fvisibility=hidden", "-Wextra", "-Wshadow"],
    extra_link_args=["-Wl,-rpath,$ORIGIN/lib"],
)

# Nothing is left in the checkout, so no later build can pick up a stale file.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        version=re.search(r"AC_INIT\(\[Fanwire\], \[(.*?)\]", CONFIGURE_AC)[1],
        ext_modules=[native],
        cmdclass={"build_ext": BuildWithLibrary},
        options={"build": {"build_base": scratch}, "egg_info": {"egg_base": scratch}},
    )
