"""Running a function in several fresh interpreters that end with their parent."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cloudpickle

from containers import machine
from dataloader.runtime.process import cause_of
from dataloader.runtime.settings import Settings
from dataloader.training.termination import exiting_on_sigterm

_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def run_in_processes(work: Callable[[], None], count: int, replace: Callable[[], bool]) -> None:
    """Each gets its share of cores, memory and GPUs. `replace` is asked after a crash."""
    message = pickle.dumps(Settings.current()) + cloudpickle.dumps(work)
    running, is_over = [], False

    def keep_one_running(number: int) -> None:
        share = {"LOCAL_RANK": number, "LOCAL_WORLD_SIZE": count}
        share |= {"OMP_NUM_THREADS": max(machine.usable_cores() // count, 1)}
        environment = {name: str(value) for name, value in share.items()} | dict(os.environ)
        while not is_over:
            command = [sys.executable, "-c", _BOOT, *map(str, sys.path)]
            with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
                running.append(process)
                assert process.stdin
                process.stdin.write(message)
                process.stdin.flush()
                if is_over or not process.wait() or is_over:
                    return
                cause = cause_of(process.returncode)
                print(f"A process of the tuner died of {cause}", file=sys.stderr, flush=True)
                if not replace():
                    return

    with ThreadPoolExecutor(count) as threads:
        try:
            list(threads.map(keep_one_running, range(count)))
        finally:
            is_over = True
            for process in running:
                process.terminate()


def _serve() -> None:
    def wait_for_the_parents_end() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)  # on which a trainer saves

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pickle.load(sys.stdin.buffer).adopt()
    work = pickle.load(sys.stdin.buffer)
    threading.Thread(target=wait_for_the_parents_end, daemon=True).start()
    with exiting_on_sigterm():
        work()
