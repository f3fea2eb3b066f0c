"""Installs the built binaries, with the libraries that they load, under a prefix.

The result names no absolute path, so it can be moved. `make install` and `make dist` run this.
"""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARIES = ["trainctl", "traind", "traind-worker"]
# Loaded by name at run time, so no binary lists them: MKL's code for each processor, and
# what LibTorch compiles CUDA kernels with.
LOADED_LATER = re.compile(
    r"libmkl_(core|intel_lp64|(intel|gnu)_thread|sequential|(vml_)?(def|mc3|avx2|avx512|cmpt))"
    r"\.so\.\d+|libcaffe2_nvrtc\.so|libnvrtc\.so\.\d+|libnvrtc-builtins\.so\.\d+\.\d+"
)
SHARED = ["README.md", "LICENSE", "deploy", "docs", "examples"]
PUBLIC_PROTOS = ["error_details", "job", "job_service", "spec", "checkpoint", "kubernetes"]


def needed_by(files: list[Path], environments: list[Path]) -> dict[str, Path]:
    """The libraries that come from the environments, by the names that they are loaded by."""
    listing = subprocess.run(["ldd", *files], check=True, capture_output=True, text=True).stdout
    found: dict[str, Path] = {}
    for name, path in re.findall(r"^\t(\S+) => (/.*) \(0x", listing, re.MULTILINE):
        if any(Path(path).is_relative_to(folder) for folder in environments):
            found.setdefault(name, Path(path).resolve())
    return found


def replace_file(source: Path, target: Path) -> None:
    # A running program keeps the old one.
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


def copy_libraries(libraries: dict[str, Path], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    names: dict[Path, str] = {}
    for name, path in libraries.items():
        if names.setdefault(path, name) == name:
            replace_file(path, folder / name)
        else:
            (folder / name).symlink_to(names[path])


def copy_licences(libraries: set[Path], environment: Path, folder: Path) -> None:
    for record in environment.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        files = (environment / name for name in package["files"] if ".so" in name)
        if libraries.isdisjoint(file.resolve() for file in files):
            continue
        target = folder / package["name"]
        target.mkdir(parents=True, exist_ok=True)
        title = f"{package['name']} {package['version']}: {package.get('license')}\n"
        (target / "PACKAGE").write_text(title)
        texts = Path(package["link"]["source"]) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, target, dirs_exist_ok=True)


def copy_shared(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name in [*SHARED, *(f"proto/traind/v1/{name}.proto" for name in PUBLIC_PROTOS)]:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("BUILD"))
        else:
            replace_file(ROOT / name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--environments", type=Path, nargs="+", required=True)
    parser.add_argument("--patchelf", required=True)
    arguments = parser.parse_args()
    prefix, environments = arguments.prefix, arguments.environments

    built = [ROOT / "bin" / name for name in BINARIES]
    later = [
        path
        for folder in environments
        for path in sorted(folder.glob("lib/*"))
        if LOADED_LATER.fullmatch(path.name)
    ]
    libraries = {path.name: path.resolve() for path in later} | needed_by(built, environments)
    copy_libraries(libraries, prefix / "lib/traind")
    for binary in built:
        target = prefix / "bin" / binary.name
        replace_file(binary, target)
        run_path = ["--force-rpath", "--set-rpath", "$ORIGIN/../lib/traind"]
        subprocess.run([arguments.patchelf, *run_path, target], check=True)
    copy_shared(prefix / "share/traind")
    for environment in environments:
        copy_licences(set(libraries.values()), environment, prefix / "share/traind/licences")


if __name__ == "__main__":
    main()
