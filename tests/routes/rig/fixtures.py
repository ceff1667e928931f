"""Fixtures. Each factory ends what it started, and a failed test shows the end of every server's log."""

import contextlib
import itertools

import pytest

from make_certs import write_certificates

from .mosquitto import Mosquitto
from .ports import release_ports
from .proxy import Proxy
from .rabbitmq import RabbitMq
from .router import Router

SERVERS = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [(f"log of {s.directory.name}", s.log_tail()) for s in item.stash.get(SERVERS, [])]
    return report


def server_factory(kind, request, tmp_path):
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:

        def make(*arguments, start=True, **options):
            server = kind(tmp_path / f"{kind.__name__.lower()}-{next(numbers)}", *arguments, **options)
            stack.callback(server.close)
            request.node.stash.setdefault(SERVERS, []).append(server)
            if start:
                server.start()
            return server

        yield make


@pytest.fixture
def routers(request, tmp_path):
    yield from server_factory(Router, request, tmp_path)


@pytest.fixture
def mosquittos(request, tmp_path):
    yield from server_factory(Mosquitto, request, tmp_path)


@pytest.fixture(scope="session")
def rabbitmq_node(tmp_path_factory, certificates):
    with contextlib.closing(RabbitMq(tmp_path_factory.mktemp("peer") / "rabbitmq", certificates)) as node:
        node.start()
        yield node


@pytest.fixture
def rabbitmq(request, rabbitmq_node):
    """The one RabbitMQ of the session. What a test declares through its `amqp` is deleted afterwards."""
    request.node.stash.setdefault(SERVERS, []).append(rabbitmq_node)
    yield rabbitmq_node
    rabbitmq_node.tidy()


@pytest.fixture
def proxies():
    with contextlib.ExitStack() as stack:
        yield lambda target_port: stack.enter_context(contextlib.closing(Proxy(target_port)))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with ca.pem, and server and client .pem and .key."""
    directory = tmp_path_factory.mktemp("certificates")
    write_certificates(directory)
    return directory


@pytest.fixture(scope="module", autouse=True)
def ports():
    yield
    release_ports()
