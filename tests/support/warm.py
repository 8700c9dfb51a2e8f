"""Runs a script in a real process that is forked from one which has imported torch already.

Those imports take most of a child's time. It has its own environment, folder and output, and ends
as any Python program does.
"""

import functools
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import types

PRELOADED = ("torch", "torch._dynamo", "torch.utils.tensorboard", "lightning")


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    command = [sys.executable, __file__, str(theirs.fileno())]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "cwd": "/"}
    with theirs:  # It ends once this process has gone.
        return ours, subprocess.Popen(command, pass_fds=[theirs.fileno()], **quiet)


class WarmProcess:
    """`arguments` are those after `python`. With `merged`, stderr goes to stdout."""

    def __init__(self, arguments, env=None, merged=False):
        self.args, self.returncode = list(map(str, arguments)), None
        self._outputs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        self._link, theirs = socket.socketpair()
        with theirs:
            files = [theirs, self._outputs[0], self._outputs[not merged]]
            socket.send_fds(_server()[0], [b"."], [file.fileno() for file in files])
        self._answers = self._link.makefile()
        request = [self.args, dict(os.environ if env is None else env), os.getcwd()]
        self._link.sendall(f"{json.dumps(request)}\n".encode())
        self.pid = int(self._answers.readline())

    def communicate(self, timeout):
        self._link.settimeout(timeout)
        try:
            self.returncode = int(self._answers.readline())
        finally:
            self.kill()
            self._answers.close()
            self._link.close()
        with self._outputs[0] as stdout, self._outputs[1] as stderr:
            stdout.seek(0), stderr.seek(0)
            return stdout.read(), stderr.read()

    def kill(self):
        if self.returncode is None:
            self.returncode = -signal.SIGKILL
            os.kill(self.pid, signal.SIGKILL)


def run_warm(arguments, env=None, timeout=240):
    process = WarmProcess(arguments, env)
    outputs = process.communicate(timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, *outputs)


def _serve(requests):
    """Returns only in a new child, with what that one is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with socket.socket(fileno=descriptors[0]) as link, link.makefile() as lines:
                request = json.loads(lines.readline())
                if (pid := os.fork()) == 0:
                    for number, descriptor in enumerate(descriptors[1:], 1):
                        os.dup2(descriptor, number)
                    return request
                try:
                    link.sendall(b"%d\n" % pid)
                    link.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _become(arguments, environment, folder):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv, path = arguments, os.path.abspath(arguments[0])
    sys.path.insert(0, os.path.dirname(path))
    sys.modules["torch"].seed()
    sys.modules["__server__"] = sys.modules[
        "__main__"
    ]  # Or its functions would lose their globals.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    with open(path, encoding="utf-8") as source:
        code = compile(source.read(), path, "exec")
    exec(code, vars(main))


if __name__ == "__main__":
    del sys.path[0]  # Its neighbours have names such as `ranks`.
    gc.disable()
    for name in PRELOADED:
        __import__(name)
    gc.freeze()  # Or each child would walk all of this, and so copy it, at its exit and before.
    gc.enable()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
