"""Mesa's compilers for Mali and Adreno, run through Rusticl on the pretended device of mesa-drm-shim."""

import json
import platform
import subprocess
import sys
from pathlib import Path

# Mesa's driver for each target, and the variables that name the GPU and make its compiler report.
GPUS = {
    "adreno-750": ("freedreno", {"FD_GPU_ID": "750", "IR3_SHADER_DEBUG": "cs"}),
    "mali-g52": ("panfrost", {"PAN_GPU_ID": "7212", "BIFROST_MESA_DEBUG": "shaderdb"}),
    "mali-g610": ("panfrost", {"PAN_GPU_ID": "a867", "BIFROST_MESA_DEBUG": "shaderdb"}),
}


class Mesa:
    """`root` holds unpacked Debian packages. One process builds every kernel, since Rusticl is slow to start."""

    def __init__(self, root: Path, target: str) -> None:
        driver, variables = GPUS[target]
        settings = variables | {
            "LD_PRELOAD": f"lib{driver}_noop_drm_shim.so",
            "OCL_ICD_VENDORS": "libRusticlOpenCL.so.1",
            "RUSTICL_ENABLE": driver,
            # A cached kernel is not reported.
            "MESA_SHADER_CACHE_DISABLE": "true",
        }
        assignments, root = [f"{name}={value}" for name, value in settings.items()], root.resolve()
        if (root / "usr/lib/aarch64-linux-gnu").exists() and platform.machine() != "aarch64":
            # This processor has no pointer authentication, which is slow to emulate.
            start = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", str(root), "-E", ",".join(assignments)]
        else:
            # Mesa reads files at fixed paths and needs its own libc, so this process alone sees its files over /usr.
            overlay = 'mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr && exec env "$@"'
            start = ["unshare", "--map-root-user", "--mount", "sh", "-c", overlay, str(root), *assignments]
        command = *start, root / "usr/bin/python3", "-IS", Path(__file__).with_name("build_on_driver.py")
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def report(self, source: str, options: tuple[str, ...]) -> str:
        """What the compiler prints about the kernel, and then what the driver says of it."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps([source, " ".join(options)]), file=self._process.stdin, flush=True)
        lines = []
        for line in self._process.stdout:
            lines.append(line)
            if line.startswith("built:"):
                return "".join(lines)
        sys.exit(f"Mesa failed:\n{''.join(lines[-30:])}")
