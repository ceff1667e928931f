"""What each suite's `run` script does: make a Python environment, and run a program against a new router."""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve()
PATIENCE_S = 60
LOG_TAIL_LINES = 40

Arguments = Sequence[str | Path]


def add_router_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shards", type=int, default=4, metavar="N", help="default: %(default)s")
    parser.add_argument("--io", default="auto", choices=["auto", "uring", "epoll", "glommio"])
    parser.add_argument("--binary", type=Path, metavar="FILE", help="default: a fresh debug build")


def run_rigged_suite(suite: Path, description: str | None) -> int:
    """Run pytest on a suite whose tests start their own routers."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add_router_options(parser)
    parser.set_defaults(shards=2)
    options, rest = parser.parse_known_args()
    settings = {
        "ROUTER_BINARY": str((options.binary or build_router(options.io)).resolve()),
        "ROUTER_SHARDS": str(options.shards),
        "ROUTER_IO": options.io,
    }
    program = [prepare_python(suite), "-m", "pytest", "-ra", *rest]
    return subprocess.call(program, cwd=suite, env=os.environ | settings)


def run_against_router(
    program: Arguments,
    suite: Path,
    options: argparse.Namespace,
    flags: Arguments,
    settings: Mapping[str, str] | None = None,
) -> int:
    """Serve with these flags, and run the program with the router's address and `settings` as variables."""
    binary = options.binary or build_router(options.io)
    with scratch_directory() as scratch:
        serve = [binary, "serve", "--shards", str(options.shards), "--io", options.io]
        serve += ["--data-dir", scratch / "data", *flags]
        variables = {**os.environ, "BROKER_HOST": "127.0.0.1", **(settings or {})}
        log = scratch / "router.log"
        try:
            with running_router(serve, log) as ports:
                status = subprocess.call(program, cwd=suite, env=variables | ports)
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            status = 1
        if status != 0:
            tail = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
            print("The end of the router's log:", *tail, sep="\n", file=sys.stderr)
        return status


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    # By default SIGTERM would skip all cleaning up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="corelane-test-") as name:
        yield Path(name)


def build_router(driver: str) -> Path:
    features = ["--features", "glommio"] if driver == "glommio" else []
    subprocess.run(["cargo", "build", "--package", "corelane", *features], cwd=REPOSITORY, check=True)
    return TARGET / "debug" / "corelane"


def prepare_python(suite: Path) -> Path:
    """Make the suite's virtual environment, unless it has the present requirements."""
    environment = TARGET / f"{suite.name}-venv"
    python, installed = environment / "bin" / "python", environment / "requirements.txt"
    requirements = suite / "requirements.txt"
    if not (python.exists() and installed.exists() and installed.read_text() == requirements.read_text()):
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--requirement", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def read_ports(router: subprocess.Popen[str]) -> dict[str, str]:
    """Read the banner, and name each port as the suite's environment does."""
    assert router.stdout is not None
    watchdog = threading.Timer(PATIENCE_S, router.kill)
    watchdog.start()
    ports = {}
    try:
        for line in router.stdout:
            if line.strip() == "ready":
                return ports
            if listener := re.match(r"\s+(\w+)\s.*127\.0\.0\.1:(\d+)", line):
                ports[f"{listener[1].upper()}_PORT"] = listener[2]
    finally:
        watchdog.cancel()
    raise ChildProcessError("the router did not start")


@contextlib.contextmanager
def running_router(command: Arguments, log: Path) -> Iterator[dict[str, str]]:
    """Yield the router's ports. A router that died, or that does not stop cleanly, is a failure."""
    with log.open("w") as errors:
        router = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        yield read_ports(router)
    finally:
        router.terminate()
        try:
            router.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            router.kill()
            router.wait()
    if router.returncode != 0:
        raise ChildProcessError(f"the router ended with status {router.returncode}")
