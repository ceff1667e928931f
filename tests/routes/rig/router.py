"""A corelane process with a configuration file of the test's making."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests
from pika.adapters.blocking_connection import BlockingChannel

import launcher
from support import HOST, PATIENCE, eventually
from support.amqp import Amqp
from support.management import Management

from .server import Replacements, Server, filled

BINARY = os.environ.get("ROUTER_BINARY", launcher.TARGET / "debug" / "corelane")
SHARDS = int(os.environ.get("ROUTER_SHARDS", 2))
DRIVER = os.environ.get("ROUTER_IO", "auto")
LISTENERS = ("mqtt", "amqp", "ws", "http")
TLS_LISTENERS = ("mqtts", "amqps", "wss", "https")


def example(name: str) -> str:
    return (launcher.REPOSITORY / "examples" / f"{name}.toml").read_text()


class Router(Server):
    def __init__(
        self,
        directory: Path,
        config: str = "",
        replace: Replacements | None = None,
        *,
        shards: int = SHARDS,
        flags: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str] | None = None,
        tls: Path | None = None,
    ) -> None:
        super().__init__(directory)
        self.config_file = directory / "corelane.toml"
        self.configure(config, replace)
        for name, text in (files or {}).items():
            (directory / name).write_text(text)
        self.env = dict(env or {})
        self.flags = ["--shards", str(shards), "--io", DRIVER, "--data-dir", directory / "data", *flags]
        self.flags += [f"--{name}={self.address(name)}" for name in LISTENERS]
        if tls:
            self.flags += [f"--{name}={self.address(name)}" for name in TLS_LISTENERS]
            self.flags += ["--tls-cert", tls / "server.pem", "--tls-key", tls / "server.key"]
            self.flags += ["--tls-client-ca", tls / "ca.pem"]
        self.api = Management(self.port)
        self.amqp = Amqp(self.port)

    def address(self, listener: str = "mqtt") -> str:
        return f"{HOST}:{self.port(listener)}"

    def configure(self, config: str, replace: Replacements | None = None) -> None:
        """Write the file, for the next start or reload."""
        self.config_file.write_text(filled(config, replace))

    def start(self) -> None:
        assert self.process is None
        command = [BINARY, "serve", "--config", self.config_file, *self.flags]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=os.environ | self.env
            )
        try:
            launcher.read_ports(self.process)
        except ChildProcessError:
            self.kill()
            raise ChildProcessError(f"the router did not start:\n{self.log_tail()}") from None

    def kill(self) -> None:
        super().kill()
        self.amqp.disconnect()

    def reload(self, config: str | None = None, replace: Replacements | None = None) -> bool:
        """Send SIGHUP and wait for the outcome: whether the router took the file."""
        assert self.process is not None
        if config is not None:
            self.configure(config, replace)
        seen = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        outcomes = ("reloaded", "keeping the old")
        eventually(lambda: any(word in self.log()[seen:] for word in outcomes), "the end of the reload")
        return "keeping the old" not in self.log()[seen:]

    def channel(self, **options: Any) -> BlockingChannel:
        """A channel with publisher confirms, on a new connection."""
        return self.amqp.channel(**options)

    def cli(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [BINARY, *arguments],
            env=os.environ | self.env | {"CORELANE_URL": f"http://{self.address('http')}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def cli_json(self, *arguments: str | Path) -> Any:
        return json.loads(self.cli(*arguments, "--json").stdout)

    def metrics(self) -> dict[str, float]:
        """Each sample, by its name and labels as they are written."""
        with requests.Session() as session:
            session.trust_env = False
            text = session.get(f"http://{self.address('http')}/metrics", timeout=PATIENCE).text
        samples = (line.rpartition(" ") for line in text.splitlines() if line and not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def depth(self, queue: str, vhost: str = "/") -> int:
        """Messages in a queue, ready or unacknowledged."""
        return self.api.get("queues", vhost, queue)["messages"]

    def link(self, name: str) -> dict[str, Any]:
        return self.api.get("links", name)

    def route(self, name: str) -> dict[str, Any]:
        return self.api.get("routes", name)

    def await_link(self, name: str, state: str) -> None:
        eventually(lambda: self.link(name)["state"] == state, f"link {name} to be {state}")

    def await_route(self, name: str, state: str) -> None:
        eventually(lambda: self.route(name)["state"] == state, f"route {name} to be {state}")

    def await_reason(self, name: str, text: str) -> None:
        eventually(
            lambda: text in (self.route(name)["waiting_for"] or ""), f"route {name} to wait for {text!r}"
        )

    def refuse_all(self, queue: str) -> None:
        """Make a queue full, by a policy of the same name."""
        definition = {"max-length": 0, "overflow": "reject-publish"}
        self.api.put("policies", "/", queue, pattern=f"^{re.escape(queue)}$", definition=definition)

    def close(self) -> None:
        self.amqp.disconnect()
        self.api.disconnect()
        super().close()
