"""What a router and a Mosquitto have in common: a process, a directory, a log, ports and MQTT clients."""

import contextlib
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launcher import LOG_TAIL_LINES
from support import PATIENCE, eventually, unique
from support.mqtt import MqttClient

from .ports import free_port

Replacements = Mapping[str, object]


def filled(text: str, replace: Replacements | None) -> str:
    for old, new in (replace or {}).items():
        assert old in text, f"the configuration has no {old!r} to replace"
        text = text.replace(old, str(new))
    return text


class Server:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory = directory
        self.log_file = directory / "log"
        self.log_file.touch()
        self.process: subprocess.Popen[str] | None = None
        self._ports: dict[str, int] = defaultdict(free_port)
        self._clients: list[MqttClient] = []

    def start(self) -> None:
        raise NotImplementedError

    def port(self, listener: str = "mqtt") -> int:
        """The same from before the first start to the end of the test."""
        return self._ports[listener.lower().removesuffix("_port")]

    def mqtt(self, client_id: str | None = None, version: str = "3.1.1", **options: Any) -> MqttClient:
        client = MqttClient(client_id or unique("c"), version, port_of=self.port, **options)
        self._clients.append(client)
        return client

    def subscriber(self, topic_filter: str, qos: int = 1, **options: Any) -> MqttClient:
        client = self.mqtt(**options)
        assert client.subscribe(topic_filter, qos) == qos
        return client

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-LOG_TAIL_LINES:])

    def await_log(self, text: str, count: int = 1) -> None:
        eventually(lambda: self.log().count(text) >= count, f"{text!r} in the log of {self.directory.name}")

    def stop(self) -> None:
        """A server that had died, or that does not stop cleanly, fails the test."""
        assert self.process is not None
        process = self.process
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
        self.kill()
        assert process.returncode == 0, f"{self.directory.name} ended with status {process.returncode}"

    def kill(self) -> None:
        assert self.process is not None
        self.process.kill()
        self.process.communicate()
        self.process = None

    def restart(self) -> None:
        if self.process:
            self.stop()
        self.start()

    def close(self) -> None:
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.disconnect()
        if self.process:
            self.stop()
