"""Runs a command as a shell would: it has the terminal and the signals, and gives the status."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from tokenweir.cli._text import complain


def _start(command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        # Windows would not find `claude.cmd` by itself.
        program = shutil.which(command[0]) if sys.platform == "win32" else None
        # Only the files that we inherited stay open, such as a shell's `<(...)`.
        return subprocess.Popen([program or command[0], *command[1:]], env=env, close_fds=False)
    except OSError as error:
        complain(f"{command[0]}: {error.strerror}")
        # As a shell gives it.
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


async def run_child(command: Sequence[str], env: Mapping[str, str]) -> int:
    """The exit status, or minus the signal that ended it."""
    if sys.platform == "win32":
        # The console tells every process of Ctrl-C.
        signal.signal(signal.SIGINT, lambda *_: None)
        return await asyncio.to_thread(_start(command, env).wait)

    typed = signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP

    def pass_on(number: int) -> None:
        # The terminal has told the child too, and a second Ctrl-C would end an agent.
        if child.returncode is None and not (number in typed and _has_terminal()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    def wait() -> int:
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # The shell watches this process, and takes the terminal back once it stops.
            if os.WSTOPSIG(status) == signal.SIGTSTP or _has_terminal():
                signal.raise_signal(signal.SIGSTOP)
                os.kill(child.pid, signal.SIGCONT)
        child.returncode = os.waitstatus_to_exitcode(status)
        return child.returncode

    for number in *typed, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        # What is ignored, as under `nohup`, stays so for the child.
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    child = _start(command, env)
    return await asyncio.to_thread(wait)


def _has_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_as(status: int) -> NoReturn:
    # A shell leaves a loop only if the signal itself ended us. Others could dump a core, with keys.
    if status < 0 and -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
