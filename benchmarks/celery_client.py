"""The peer's `neoctl run --json`: `python -m benchmarks.celery_client FOLDER CHUNK`.

It imports neither numpy nor LiteRT, so that it starts as fast as a Celery client can.
"""

import os
import sys
from collections.abc import Iterator, Sequence

import msgspec
from celery import Celery
from celery.result import AsyncResult
from kombu.serialization import register

URL_VARIABLE = "BENCH_REDIS_URL"
MODEL_VARIABLE = "BENCH_MODEL"
TASK = "classify"
ANSWER_S = 120.0


def make_app(url: str) -> Celery:
    # MessagePack through the library that our side uses, so that neither has the faster codec.
    register("msgspec", msgspec.msgpack.encode, msgspec.msgpack.decode, "application/x-msgspec", "binary")
    app = Celery("benchmark", broker=url, backend=url)
    app.conf.update(
        task_serializer="msgspec",
        result_serializer="msgspec",
        accept_content=["msgspec"],
        worker_disable_rate_limits=True,
        worker_enable_remote_control=False,
    )
    return app


def classify(app: Celery, paths: Sequence[str], chunk: int) -> Iterator[bytes]:
    """Sends every task before it waits for any. Gives each task's results as JSON lines."""
    sent: list[tuple[Sequence[str], AsyncResult]] = []
    with app.producer_or_acquire() as producer:
        for start in range(0, len(paths), chunk):
            part = paths[start : start + chunk]
            # Without argsrepr, Celery would render every input as text for its logs.
            sent.append((part, app.send_task(TASK, [[*map(_read, part)]], producer=producer, argsrepr="")))
    encoder = msgspec.json.Encoder()
    for part, task in sent:
        yield encoder.encode_lines(
            {"input": path, "ok": True, "output": output, "label": label}
            for path, (output, label) in zip(part, task.get(ANSWER_S), strict=True)
        )


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def main(folder: str, chunk: str) -> None:
    paths = sorted(entry.path for entry in os.scandir(folder))
    sys.stdout.buffer.writelines(classify(make_app(os.environ[URL_VARIABLE]), paths, int(chunk)))


if __name__ == "__main__":
    main(*sys.argv[1:])
