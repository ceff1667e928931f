"""A RabbitMQ node, as the far end of a link. It is slow to start, so the tests share one."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from pika.adapters.blocking_connection import BlockingChannel

from support import HOST, PATIENCE, eventually, unique
from support.amqp import Amqp

from .ports import is_listening
from .server import Server

# The script on PATH is a wrapper, which insists on the system's own user and directories.
_FOUND = os.environ.get("RABBITMQ_SERVER") or shutil.which(
    "rabbitmq-server", path=f"/usr/lib/rabbitmq/bin:{os.environ['PATH']}"
)
PROGRAM = _FOUND and Path(_FOUND).resolve().with_name("rabbitmq-server")
MAX_MESSAGE_BYTES = 1 << 20
# The common name of the client certificate.
CERTIFIED_USER = "client.test"


class RabbitMq(Server):
    def __init__(self, directory: Path, certificates: Path) -> None:
        if not PROGRAM:
            pytest.skip("rabbitmq-server is not on PATH, and RABBITMQ_SERVER is not set")
        super().__init__(directory)
        self.amqp = Amqp(self.port)
        self._epmd: subprocess.Popen[bytes] | None = None
        # conda keeps Erlang three levels above the script.
        path = f"{PROGRAM.parent}/../../../bin:{os.environ['PATH']}"
        self._env = os.environ | {
            "PATH": path,
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.port("epmd")),
            "RABBITMQ_NODENAME": f"{unique('test')}@localhost",
            "RABBITMQ_DIST_PORT": str(self.port("distribution")),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory / "logs"),
            "RABBITMQ_CTL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            # The script then becomes the node, instead of its parent. Idle schedulers do not spin.
            "RABBITMQ_ALLOW_INPUT": "1",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self._write_files(certificates)

    def _write_files(self, certificates: Path) -> None:
        users = ("guest", CERTIFIED_USER)
        everything = {"vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": user, "password": user, "tags": []} for user in users],
            "permissions": [{"user": user, **everything} for user in users],
        }
        settings = {
            "listeners.tcp.1": f"{HOST}:{self.port('amqp')}",
            "listeners.ssl.1": f"{HOST}:{self.port('amqps')}",
            "distribution.listener.interface": HOST,
            "ssl_options.cacertfile": certificates / "ca.pem",
            "ssl_options.certfile": certificates / "server.pem",
            "ssl_options.keyfile": certificates / "server.key",
            "ssl_options.verify": "verify_peer",
            "ssl_options.fail_if_no_peer_cert": "true",
            "ssl_cert_login_from": "common_name",
            "auth_mechanisms.1": "PLAIN",
            "auth_mechanisms.2": "EXTERNAL",
            "max_message_size": MAX_MESSAGE_BYTES,
            "load_definitions": self.directory / "definitions.json",
            "log.console": "true",
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))
        (self.directory / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        (self.directory / "plugins").write_text("[rabbitmq_auth_mechanism_ssl].")

    def start(self) -> None:
        assert self.process is None
        with self.log_file.open("a") as log:
            options: dict[str, Any] = {"env": self._env, "stdin": subprocess.DEVNULL, "stderr": log}
            # Left to itself, the node would start a port mapper that outlives it.
            if not self._epmd:
                self._epmd = subprocess.Popen(["epmd"], stdout=log, **options)
                eventually(lambda: is_listening(self.port("epmd")), "epmd to listen")
            self.process = process = subprocess.Popen([PROGRAM], stdout=log, text=True, **options)

        def is_up() -> bool:
            assert process.poll() is None, f"RabbitMQ did not start:\n{self.log_tail()}"
            return is_listening(self.port("amqp")) and is_listening(self.port("amqps"))

        eventually(is_up, "RabbitMQ to listen", timeout=4 * PATIENCE)

    def channel(self, **options: Any) -> BlockingChannel:
        """A channel with publisher confirms, on a new connection."""
        return self.amqp.channel(**options)

    def ctl(self, *arguments: str) -> None:
        command = [PROGRAM.with_name("rabbitmqctl"), *arguments]
        subprocess.run(command, env=self._env, stdin=subprocess.DEVNULL, check=True, timeout=2 * PATIENCE)

    def tidy(self) -> None:
        self.amqp.close()
        self.amqp = Amqp(self.port)

    def close(self) -> None:
        if self.process:
            self.kill()
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()
