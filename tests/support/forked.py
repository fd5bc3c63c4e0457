"""Starting a Python module in a tenth of the time, from a process that has done the imports."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import threading
from multiprocessing.connection import wait

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.warm_services"])
# Starting a process also polls all the others, and only one poll may read an exit code.
_lock = threading.Lock()


class ForkedChild:
    """As much of `subprocess.Popen` as a Process uses, for `python -m MODULE ARGUMENT...`."""

    def __init__(self, command, stdout, process_group, **_):
        arguments = list(map(str, command[2:])), stdout.name, process_group
        self._process = _context.Process(target=_run, args=arguments, daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None:
            wait([self._process.sentinel], timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.pid, timeout)
        return code

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()


def _run(arguments, log, process_group):
    os.setpgid(0, process_group)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")
