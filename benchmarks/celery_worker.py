"""The peer's worker. LiteRT is imported before the pool forks, and each child loads the model once."""

import os
from functools import cache
from pathlib import Path

from celery.signals import worker_process_init

from benchmarks.celery_client import MODEL_VARIABLE, TASK, URL_VARIABLE, make_app
from benchmarks.classifier import Classifier

app = make_app(os.environ[URL_VARIABLE])


@cache
def _classifier() -> Classifier:
    return Classifier(Path(os.environ[MODEL_VARIABLE]))


@worker_process_init.connect
def load_model(**_: object) -> None:
    _classifier()


@app.task(name=TASK)
def classify(inputs: list[bytes]) -> list[tuple[list[float], str | None]]:
    return list(map(_classifier().classify, inputs))
