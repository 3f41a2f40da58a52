"""Runs each workload in a child process, shows its progress, and stores each finding as it comes."""

import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from ckw_py import progress
from ckw_py.cli.survey.measuring import Finding, Progress, measure
from ckw_py.cli.survey.record import Record
from ckw_py.cli.survey.workloads import Workload
from ckw_py.runtime import Device
from ckw_py.runtime.driver import discovery, health
from ckw_py.runtime.timing import time_text

_INTERRUPTED = 128 + signal.SIGINT


def survey(workloads: Sequence[Workload], file: Path, longest_call: float, timeout: float, quiet: bool) -> int:
    """Returns the command's exit status."""
    if quiet:
        progress.hide()
    # It is not opened here, since some GPUs admit only one process. With none that works, `default` says why.
    device = next((x for x in discovery.requested() if not health.problem(x)), None) or Device.default().queue.device
    record, faults, is_interrupted = Record(file, device), 0, False
    print(discovery.label(device), flush=True)
    try:
        with progress.bar(len(workloads), disable=quiet or None) as bar:
            for done, workload in enumerate(workloads):
                with closing(_from_child(workload, longest_call, timeout)) as messages:
                    for message in messages:
                        title = f"{workload.name:14} {workload.examples[message.number].label}"
                        if isinstance(message, Progress):
                            bar.n = done + (message.number + message.share) / len(workload.examples)
                            bar.set_description_str(f"{message.stage} {title}")
                            continue
                        record.add(workload, message)
                        if message.is_final:
                            faults += message.outcome not in ("ok", "skipped") or bool(message.wrong_candidates)
                            bar.write(f"{title:58} {_summary(message)}")
                            sys.stdout.flush()
    except KeyboardInterrupt:
        is_interrupted = True
    ending = "Interrupted" if is_interrupted else f"Checks with a fault: {faults}" if faults else "No fault was found"
    print(f"{ending}. The results are in {file}. To use its winners, set CKW_TUNING_FILE={file.absolute()}")
    return _INTERRUPTED if is_interrupted else int(faults > 0)


def _from_child(workload: Workload, longest_call: float, timeout: float) -> Generator[Progress | Finding, None, None]:
    """What the child reports, and then a finding of our own if it dies or falls silent."""
    context = multiprocessing.get_context("spawn")  # A driver does not survive a fork.
    receiver, sender = context.Pipe(duplex=False)
    with receiver, tempfile.TemporaryDirectory() as folder:
        child = context.Process(target=measure, args=(workload, longest_call, Path(folder), sender.send), daemon=True)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # The child inherits this, and leaves Ctrl-C to us.
        try:
            child.start()
        finally:
            signal.signal(signal.SIGINT, handler)
            sender.close()
        try:
            latest, stage = Finding(0, "ok", is_final=False), "starting"
            while receiver.poll(timeout):
                try:
                    message = receiver.recv()
                except (EOFError, OSError):
                    child.join(timeout)
                    if not latest.is_final:
                        problem = f"the process ended with {_status(child.exitcode)} while {stage}"
                        yield latest._replace(outcome="crashed", problem=problem, is_final=True)
                    return
                if isinstance(message, Finding):
                    latest = message
                elif (stage := message.stage) == "checking":
                    latest = Finding(message.number, "ok", is_final=False)
                yield message
            if not latest.is_final:
                yield latest._replace(outcome="hung", problem=f"silent for {timeout:g} s while {stage}", is_final=True)
        finally:
            child.kill()
            child.join()


def _status(code: int | None) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"status {code}"


def _summary(finding: Finding) -> str:
    if finding.problem or finding.seconds is None:
        return f"{finding.outcome}: {(finding.problem or '').splitlines()[0]}"
    text = f"ok {time_text(finding.seconds):>10}"
    if finding.tuned_seconds:
        text += f", tuned {time_text(finding.tuned_seconds)}"
    return text + f"; {len(finding.wrong_candidates)} other candidates were wrong" * bool(finding.wrong_candidates)
