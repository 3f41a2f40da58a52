"""What a survey adds to a tuning file. Owners send that file to strangers, so it says nothing about who they are."""

import getpass
import platform
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ckw_py import __version__
from ckw_py.cli.survey.measuring import Finding
from ckw_py.cli.survey.workloads import Workload
from ckw_py.errors import TuningError
from ckw_py.runtime import winners
from ckw_py.runtime.driver import discovery
from ckw_py.runtime.identity import device_and_driver

_LONGEST_PROBLEM = 600


class Record:
    """One device's survey in one file. Making it finds a damaged or unwritable file before any work is done."""

    def __init__(self, file: Path, device: Any) -> None:
        """`device` is PyOpenCL's."""
        self._file = file
        self._about = dict(zip(("device", "driver"), device_and_driver(device), strict=True))
        self._about["ckw_py"] = __version__
        self._details = {
            "opencl": device.version.strip(),
            "system": f"{platform.system()} {platform.machine()}",
            "memory_bytes": device.global_mem_size,
            "extensions": device.extensions.split(),
            "target": asdict(discovery.target_of(device)),
        }
        with winners.editing(file) as document:
            self._survey_in(document)

    def add(self, workload: Workload, finding: Finding) -> None:
        check = {
            "work": workload.name,
            "shapes": workload.examples[finding.number].label,
            "outcome": finding.outcome,
            "problem": finding.problem and without_private_words(finding.problem),
            "microseconds": finding.seconds and round(finding.seconds * 1e6, 1),
            "tuned_microseconds": finding.tuned_seconds and round(finding.tuned_seconds * 1e6, 1),
            "wrong_candidates": list(finding.wrong_candidates) or None,
        }
        with winners.editing(self._file) as document:
            survey = self._survey_in(document)
            others = [
                x for x in survey["checks"] if (x.get("work"), x.get("shapes")) != (check["work"], check["shapes"])
            ]
            # A size that is left out this time keeps what an earlier survey found.
            if finding.outcome != "skipped" or len(others) == len(survey["checks"]):
                survey["checks"] = [*others, {name: value for name, value in check.items() if value is not None}]
            for entry in finding.entries:
                winners.add(document, entry)

    def _survey_in(self, document: dict[str, Any]) -> dict[str, Any]:
        surveys = document.setdefault("surveys", [])
        if not _are_objects(surveys) or not all(_are_objects(each.get("checks")) for each in surveys):
            raise TuningError(
                f'the tuning file {self._file} is damaged: "surveys" must be a list of objects, each with a list of '
                '"checks". Mend it, or survey into another file'
            )
        survey: dict[str, Any] | None = next((x for x in surveys if self._about.items() <= x.items()), None)
        if survey is None:
            surveys.append(survey := self._about | self._details | {"checks": []})
        survey.update(self._details)
        return survey


def _are_objects(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(each, dict) for each in items)


def without_private_words(message: str) -> str:
    """A driver's build log names its cache folder, and may name the user or the host."""
    names = {platform.node(), platform.node().partition(".")[0]}
    with suppress(OSError, KeyError, RuntimeError):  # A container may have no user and no home.
        message = message.replace(str(Path.home()), "/") if Path.home().name else message
    with suppress(OSError, KeyError, ImportError):
        names.add(getpass.getuser())
    # A folder's name may hold spaces, so all from a line's first path to its last goes.
    message = re.sub(r"\S*[/\\](?:.*[/\\])?\S*", "<path>", message)
    for name in sorted(filter(None, names), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<name>", message, flags=re.IGNORECASE)
    return message[:_LONGEST_PROBLEM]
