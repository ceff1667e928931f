"""A Mosquitto broker, as the far end of a link."""

import getpass
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest

from support import HOST, eventually

from .ports import is_listening
from .server import Server

# Debian installs it outside an ordinary user's PATH.
PROGRAM = os.environ.get("MOSQUITTO") or shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


class Mosquitto(Server):
    """`config` is lines for the whole broker or its first listener. `listeners` names further ones, each with
    its own lines: {"ws": "protocol websockets"}."""

    def __init__(
        self,
        directory: Path,
        config: str = "",
        *,
        persistence: bool = False,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        if not PROGRAM:
            pytest.skip("mosquitto is not on PATH, and MOSQUITTO is not set")
        super().__init__(directory)
        self.config = config
        self.persistence = persistence
        self.listeners = dict(listeners or {})

    def _config_text(self) -> str:
        # Started as root, it would change to a user who cannot read the test's files.
        lines = [f"user {getpass.getuser()}", "log_dest stderr"]
        defaults = {"allow_anonymous": "true", "max_queued_messages": "0"}
        lines += [f"{key} {value}" for key, value in defaults.items() if key not in self.config]
        if self.persistence:
            lines += ["persistence true", f"persistence_location {self.directory}/"]
        for name, settings in {"mqtt": self.config, **self.listeners}.items():
            lines += [f"listener {self.port(name)} {HOST}", *map(str.strip, settings.splitlines())]
        return "\n".join(lines) + "\n"

    def start(self) -> None:
        assert self.process is None
        config_file = self.directory / "mosquitto.conf"
        config_file.write_text(self._config_text())
        with self.log_file.open("a") as log:
            process = subprocess.Popen([PROGRAM, "-c", config_file], stdout=log, stderr=log, text=True)
        self.process = process

        def is_up() -> bool:
            assert process.poll() is None, f"Mosquitto did not start:\n{self.log_tail()}"
            return all(is_listening(self.port(name)) for name in ("mqtt", *self.listeners))

        eventually(is_up, "Mosquitto to listen")
