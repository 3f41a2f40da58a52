"""Sets up another OpenCL driver for the CPU in .venv, with no root, and runs pytest on it. For x86-64 Linux.

python -m tests.drivers intel|rusticl|pocl [ARGS]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).resolve().parents[1] / ".venv" / "drivers"
# Debian 13's backports have a Mesa with every extension that we use but command buffers.
MESA_SUITES = "trixie", "trixie-backports"


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def pip_install(*arguments):
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--ignore-installed", *arguments)


def install_intel(folder):
    # The first needs the second, but does not say so. The path in its own .icd file is wrong.
    pip_install(
        "--no-warn-script-location", "--prefix", folder, "intel-opencl-rt~=2026.2", "intel-cmplr-lib-rt~=2026.2"
    )
    return folder / "lib" / "libintelocl.so"


def install_pocl(folder):
    from ckw_py.runtime.driver import installing

    pip_install("--target", folder / "rattler", "py-rattler>=0.30")
    sys.path.append(str(folder / "rattler"))
    installing.fetch_pocl(folder / "prefix")
    return (folder / "prefix/etc/OpenCL/vendors/pocl.icd").read_text().strip()


def install_rusticl(folder):
    """Unpacks Debian's packages and all that they need. The system's own list of packages is not touched."""
    keyring = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    if not (shutil.which("apt-get") and keyring.exists()):
        sys.exit("Rusticl comes from Debian's packages, so this needs apt and its package debian-archive-keyring")
    apt = folder / "apt"
    for each in ("lists/partial", "archives/partial", "parts"):
        (apt / each).mkdir(parents=True)
    (apt / "status").touch()
    sources = [f"deb [signed-by={keyring}] http://deb.debian.org/debian {suite} main\n" for suite in MESA_SUITES]
    (apt / "parts/mesa.list").write_text("".join(sources))
    places = {
        "Etc::SourceList": "none",
        "Etc::SourceParts": "parts",
        "State::Lists": "lists",
        "State::Status": "status",
    }
    options = [f"-oDir::{name}={apt / place}" for name, place in places.items()]
    apt_get = "apt-get", "-qq", *options, f"-oDir::Cache={apt}", "-oDebug::NoLocking=1"
    run(*apt_get, "update")
    run(*apt_get, "install", "--download-only", "--no-install-recommends", "-t", MESA_SUITES[-1], "mesa-opencl-icd")
    for package in (apt / "archives").glob("*.deb"):
        run("dpkg", "--extract", package, folder)
    shutil.rmtree(apt)
    return (folder / "etc/OpenCL/vendors/rusticl.icd").read_text().strip()


INSTALLERS = {"intel": install_intel, "rusticl": install_rusticl, "pocl": install_pocl}


def provide(name):
    """The driver's folder. Its `vendors` is made last, so an install that was cut short is done again."""
    folder = HOME / name
    if not (folder / "vendors" / f"{name}.icd").exists():
        print(f"Installing {name} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        library = INSTALLERS[name](folder)
        (folder / "vendors").mkdir()
        (folder / "vendors" / f"{name}.icd").write_text(f"{library}\n")
    return folder


def main(name="", *arguments):
    if name not in INSTALLERS:
        sys.exit(f"name a driver: {', '.join(INSTALLERS)}")
    folder = provide(name)
    command = [sys.executable, "-m", "pytest", "-n", "auto", "--dist", "worksteal", *arguments]
    # The wheel's PoCL is listed too. Its device is named "pthread-", and a newer one's "cpu-".
    selectors = {"intel": "Intel(R) OpenCL", "rusticl": "rusticl", "pocl": "cpu-"}
    variables = {"OCL_ICD_VENDORS": str(folder / "vendors"), "CKW_DEVICE": selectors[name]}
    if name == "intel":
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [str(folder / "lib"), os.getenv("LD_LIBRARY_PATH")])
        )
    elif name == "rusticl":
        variables |= {"RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}
        # Mesa reads files at fixed paths and needs its own libc, so these processes alone see its files over /usr.
        overlay = 'mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr && exec "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", overlay, str(folder), *command]
    os.execvpe(command[0], command, os.environ | variables)


if __name__ == "__main__":
    main(*sys.argv[1:])
