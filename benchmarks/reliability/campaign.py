"""Runs numbered cases in a child process, so that a crash or a hang is a finding and not the end."""

import argparse
import faulthandler
import logging
import multiprocessing
import os
import resource
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

Case = Callable[[int], str]
"""Names the outcome, and raises for a fault."""

FAULT = "FAULT"
_MOST_CPU_SECONDS = 10
_MOST_BYTES = 3 << 30


def run_campaign(case: Case, numbers: Iterable[int]) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    child = _child()
    for number in numbers:
        try:
            outcome = child.submit(_attempt, case, number).result()
        except BrokenProcessPool:
            print(f"case {number} crashed, or took over {_MOST_CPU_SECONDS} s of CPU time", flush=True)
            child.shutdown()
            outcome, child = FAULT, _child()
        outcomes[outcome] += 1
    child.shutdown()
    return outcomes


def main(case: Case, description: str | None, cases: int) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first case's number, which is its seed")
    parser.add_argument("--cases", type=int, default=cases)
    options = parser.parse_args()
    outcomes = run_campaign(case, range(options.first, options.first + options.cases))
    for outcome, count in outcomes.most_common():
        print(f"{count:7} {outcome}")
    print(f"{outcomes.total():7} cases, {outcomes[FAULT]} faults, in {sum(os.times()[:4]):.0f} s of CPU time")
    sys.exit(outcomes[FAULT] > 0)


def _child() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _confine)


def _confine() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    logging.disable(logging.WARNING)


def _attempt(case: Case, number: int) -> str:
    signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
    try:
        return case(number)
    except Exception:
        print(f"case {number}: {traceback.format_exc()}", flush=True)
        return FAULT
