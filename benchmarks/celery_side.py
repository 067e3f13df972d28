"""The peer's side: one Redis on loopback, and a Celery worker with a prefork pool."""

import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import celery
import redis
from redis.utils import HIREDIS_AVAILABLE

from benchmarks.celery_client import MODEL_VARIABLE, TASK, URL_VARIABLE, classify, make_app
from benchmarks.processes import BenchmarkError, Command, Server, await_ready, serving
from benchmarks.side import WORKERS

REPO = Path(__file__).resolve().parent.parent
# Tasks fetched ahead for each child. Many are faster for short tasks; the default takes less memory.
FAST_PREFETCH = 64
LEAN_PREFETCH = 4
_WORKER_OPTIONS = (
    *("--pool=prefork", f"--concurrency={WORKERS}", "--loglevel=WARNING"),
    *("--without-gossip", "--without-mingle", "--without-heartbeat"),
)


@dataclass
class CelerySide:
    app: celery.Celery
    versions: str
    servers: Sequence[Server]
    environment: dict[str, str]
    name: str = "Celery"

    def command(self, inputs: Path, chunk: int) -> Command:
        return [sys.executable, "-m", "benchmarks.celery_client", inputs, str(chunk)]

    def round_trips(self, files: Sequence[Path]) -> tuple[list[float], str]:
        times_s, lines = [], list[bytes]()
        for file in files:
            began_s = time.perf_counter()
            lines += classify(self.app, [str(file)], 1)
            times_s.append(time.perf_counter() - began_s)
        return times_s, b"".join(lines).decode()


@contextmanager
def running_celery(scratch: Path, model: Path, prefetch: int) -> Iterator[CelerySide]:
    # Celery lets its own variables override the app's settings, and one could name a real broker.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    folder = Path(tempfile.mkdtemp(prefix="celery-", dir=scratch))
    with _running_redis(folder) as (broker, url, redis_version), make_app(url) as app:
        environment = dict(os.environ) | {
            URL_VARIABLE: url,
            MODEL_VARIABLE: str(model),
            "PYTHONPATH": str(REPO),
            "OPENBLAS_NUM_THREADS": "1",  # as in our sandbox
        }
        command = [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "benchmarks.celery_worker",
            "worker",
            f"--prefetch-multiplier={prefetch}",
            *_WORKER_OPTIONS,
        ]
        with serving(command, folder / "celery.log", environment) as worker:
            await_ready([broker, worker], app.send_task(TASK, [[]]).ready)
            parser = "with" if HIREDIS_AVAILABLE else "without"
            versions = f"Celery {celery.__version__}, Redis {redis_version}, {parser} hiredis"
            yield CelerySide(app, versions, [broker, worker], environment)


@contextmanager
def _running_redis(folder: Path) -> Iterator[tuple[Server, str, str]]:
    """The server, its URL and its version. It keeps nothing on disk."""
    program = shutil.which("redis-server")
    if program is None:
        raise BenchmarkError("redis-server is not installed. `make tools` installs it.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    password, configuration = secrets.token_hex(), folder / "redis.conf"
    configuration.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\nappendonly no\n')
    url = f"redis://:{password}@127.0.0.1:{port}"
    with serving([program, configuration, "--dir", folder], folder / "redis.log", {}) as server:
        with redis.Redis.from_url(url) as client:

            def answers() -> bool:
                with suppress(redis.ConnectionError):
                    return bool(client.ping())
                return False

            await_ready([server], answers)
            version = client.info("server")["redis_version"]
        yield server, url, version
