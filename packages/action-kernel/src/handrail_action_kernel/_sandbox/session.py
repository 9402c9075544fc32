"""The host's side of one supervised process: feed it, read it, answer it, and see that it ends."""

from __future__ import annotations

import json
import marshal
import math
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, Process, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from .._base.errors import SandboxError
from .._tools.commands import CommandResult, SandboxLimitError
from .config import Sandbox
from .paths import PACKAGE

Handler = Callable[[Any], Awaitable[Any]]
_SUPERVISOR = str(PACKAGE / "_sandbox" / "supervisor.py")
_SECONDS_TO_END = 10
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, ConnectionError)


class Session:
    def __init__(self, sandbox: Sandbox, name: str, seconds: float, on_request: Handler | None) -> None:
        self._sandbox, self._name, self._seconds, self._on_request = sandbox, name, seconds, on_request
        self._stdout, self._stderr, self._report = bytearray(), bytearray(), bytearray()
        self._clock = anyio.CancelScope()
        self._cut_off: str | None = None
        self._error: Exception | None = None

    async def run(self, wrapper: Sequence[str], plan: dict[str, Any], stdin: bytes) -> CommandResult:
        (control, far_control), (channel, far_channel) = socket.socketpair(), socket.socketpair()
        with control, channel, far_control, far_channel:
            passed = [far_control.fileno()]
            if self._on_request:
                passed.append(far_channel.fileno())
                plan["env"]["HANDRAIL_CHANNEL"] = str(far_channel.fileno())
            command = [*wrapper, sys.executable, "-I", "-S", "-X", "utf8", _SUPERVISOR, str(passed[0])]
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(command, env={}, pass_fds=passed, start_new_session=True)
            try:
                far_control.close()
                far_channel.close()
                await self._attend(process, control, channel, marshal.dumps(plan), stdin)
            finally:
                with anyio.CancelScope(shield=True):
                    await _end(process, control)
        return self._outcome()

    async def _attend(
        self, process: Process, control: socket.socket, channel: socket.socket, plan: bytes, stdin: bytes
    ) -> None:
        assert process.stdout and process.stderr
        self._clock.deadline = anyio.current_time() + self._seconds
        async with (
            await UNIXSocketStream.from_socket(control.dup()) as reports,
            await UNIXSocketStream.from_socket(channel.dup()) as requests,
        ):
            with self._clock:
                async with anyio.create_task_group() as group:
                    group.start_soon(_feed, process, stdin)
                    group.start_soon(self._collect, process.stdout, self._stdout)
                    group.start_soon(self._collect, process.stderr, self._stderr)
                    group.start_soon(self._answer, requests)
                    with suppress(*_GONE):
                        await reports.send(plan)
                        async for chunk in reports:
                            self._report += chunk
        if self._clock.cancelled_caught:
            self._cut_off = self._cut_off or f"ran for over {self._seconds:g} s"

    async def _collect(self, stream: ByteReceiveStream, into: bytearray) -> None:
        async for chunk in stream:
            room = int(self._sandbox.max_output) - len(self._stdout) - len(self._stderr)
            into += chunk[:room]
            if len(chunk) > room:
                self._stop(f"printed over {self._sandbox.max_output:,} bytes (max_output)")
                return

    async def _answer(self, stream: UNIXSocketStream) -> None:
        lines, most = BufferedByteReceiveStream(stream), int(self._sandbox.max_output)
        while self._on_request and not self._cut_off:
            try:
                request = json.loads(await lines.receive_until(b"\n", most))
            except _GONE:
                return
            except anyio.DelimiterNotFound:
                self._stop(f"sent a result or request of over {most:,} bytes (max_output)")
                return
            except (ValueError, RecursionError):
                self._stop("sent the host something other than a line of JSON")
                return
            # The host's work is not the process's time, and a cap must not cut that work off halfway.
            left, self._clock.deadline = self._clock.deadline - anyio.current_time(), math.inf
            try:
                reply = json.dumps(await self._on_request(request)).encode() + b"\n"
            except Exception as error:
                self._error, left = error, 0
                return
            finally:
                self._clock.deadline = anyio.current_time() + (0 if self._cut_off else left)
            with suppress(*_GONE):
                await stream.send(reply)

    def _stop(self, why: str) -> None:
        self._cut_off = self._cut_off or why
        if self._clock.deadline < math.inf:
            self._clock.cancel()

    def _outcome(self) -> CommandResult:
        if self._error:
            raise self._error
        said = dict(line.partition(" ")[::2] for line in self._report.decode(errors="replace").splitlines())
        stdout, stderr = self._stdout.decode(errors="replace"), self._stderr.decode(errors="replace")
        result = CommandResult(int(said.get("exit", -9)), stdout, stderr)
        if self._cut_off:
            why = self._cut_off
        elif "unstartable" in said or "started" not in said:
            raise SandboxError(
                f"'{self._name}' did not start in the sandbox: {said.get('unstartable', stderr.strip())}"
            )
        elif "exit" in said:
            return result
        elif "memory" in said:
            why = f"used over {self._sandbox.max_memory:,} bytes of memory (max_memory)"
        elif "processes" in said:
            why = f"had over {self._sandbox.max_processes} processes (max_processes)"
        else:
            why = "lost its supervisor"
        raise SandboxLimitError(f"'{self._name}' {why}, so the sandbox ended it.", result)


async def _feed(process: Process, data: bytes) -> None:
    assert process.stdin
    with suppress(*_GONE):
        await process.stdin.send(data)
        await process.stdin.aclose()


async def _end(process: Process, control: socket.socket) -> None:
    """Return when the whole tree is gone."""
    with suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    with anyio.move_on_after(_SECONDS_TO_END), suppress(*_GONE):
        await process.aclose()  # Kills the process when the time is up.
