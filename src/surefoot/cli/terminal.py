"""The command's standard streams and signals: a program may set them, and a library may not."""

import codecs
import io
import os
import re
import signal
import socket
import sys
import threading
import time
import unicodedata
import warnings
from typing import Any, TextIO

SIGNALLED = 128
_SECONDS_TO_STOP = 5.0
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN = {"−": "-", "‖": "|", "∇": "grad ", "√": "sqrt", "─": "-", "│": "|", "•": "*", "²": "^2"}


def say(*lines: object, file: TextIO | None = None) -> None:
    print("\n".join(map(printable, lines)), file=file, flush=True)


def printable(text: object) -> str:
    """Text from a run's files or an env must not command the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def configure_process() -> None:
    codecs.register_error(__name__, _spelled_out)
    sys.stdout, sys.stderr = (each and _reopened(each) for each in (sys.stdout, sys.stderr))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(message)}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNALLED + number))
    threading.Thread(target=_exit_on_second_signal, args=_signal_sockets(), daemon=True).start()


def reserve_standard_output() -> TextIO:
    """Send all else that is printed, even by a simulator's C code, to standard error."""
    reserved = io.TextIOWrapper(io.BufferedWriter(_Pipe(os.dup(1), "w")))
    os.dup2(2, 1)
    return reserved


class _Pipe(io.FileIO):
    """A reader that has gone, as `head` does, is no reason to give up a run."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _reopened(stream: Any) -> TextIO:
    pipe = None if stream.isatty() else _Pipe(stream.fileno(), "w", closefd=False)
    buffer = io.BufferedWriter(pipe) if pipe else stream.buffer
    return io.TextIOWrapper(buffer, stream.encoding, __name__, line_buffering=True)


def _spelled_out(error: Any) -> tuple[str, int]:
    """For a character that the stream's encoding lacks."""
    character = error.object[error.start]
    words = unicodedata.name(character, "").split()
    if words[:1] == ["GREEK"]:
        return words[-1].title() if character.isupper() else words[-1].lower(), error.start + 1
    other = "+" if words[:1] == ["BOX"] else ascii(character)[1:-1]
    return _PLAIN.get(character, other), error.start + 1


def _signal_sockets() -> tuple[socket.socket, socket.socket]:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    if os.name == "posix":  # a forked env's signals are not this process's
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    return reader, writer


def _exit_on_second_signal(reader: socket.socket, writer: socket.socket) -> None:
    """A handler never runs while a simulator hangs in C, and closing one may hang too."""
    received: list[int] = []
    while len(received) < 2:
        received += [each for each in reader.recv(1) if each in (signal.SIGINT, signal.SIGTERM)]
    time.sleep(_SECONDS_TO_STOP)
    os._exit(SIGNALLED + received[0])
