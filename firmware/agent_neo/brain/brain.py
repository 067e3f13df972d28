"""The brain in a running node. Its model runs, and is trained, in other processes."""

import asyncio
import logging
from typing import Protocol

from agent_neo.brain.features import Lesson, Situation, as_npy
from agent_neo.brain.gate import Gate, Trained, worth_training
from agent_neo.brain.records import Learned, Memory, Noted
from agent_neo.feature import Feature, Services
from agent_neo.runtime.child import run_module
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.scheduler import Chore, Priority

log = logging.getLogger(__name__)

TRAINING_DEADLINE_S = 300.0


class Inference(Protocol):
    async def __call__(self, model: str, model_bytes: int, features: bytes) -> float:
        """The one number that the model with this CID gives for a `.npy` input."""


class Brain:
    def __init__(self, services: Services, infer: Inference) -> None:
        self._services = services
        self._infer = infer
        self._memory = Memory(services.key.did)
        self._gate = Gate()
        self._number = 0
        self._considered = 0

    def feature(self) -> Feature:
        return Feature(
            folds=[self._memory],
            chores=[Chore("Training the brain", 2.0, self._train, Priority.LEARNING, TRAINING_DEADLINE_S)],
            pins=lambda: [self._memory.learned.model] if self._memory.learned else [],
        )

    async def objection(self, situation: Situation) -> str | None:
        """A brain that cannot answer abstains."""
        learned = self._memory.learned
        if learned and self._gate.knows(learned.experience, situation):
            with self._services.scheduler.contained("The brain"):
                success = await self._infer(learned.model, learned.model_bytes, as_npy(situation))
                return self._gate.judge(situation, success)
        return None

    def note(self, lesson: Lesson) -> Noted:
        """The record to commit beside the receipt."""
        self._number = max(self._number, self._memory.last_number) + 1
        return Noted(self._number, lesson)

    async def _train(self) -> None:
        memory, learned = self._memory, self._memory.learned
        if self._considered == memory.last_number:
            return
        before, number = self._considered, memory.last_number
        self._considered = number
        lessons = memory.lessons()
        if learned and not self._services.blobs.touch(learned.model):
            learned = None  # its model is damaged, and the lessons can make another
        new = memory.lessons(after=learned.number) if learned else lessons
        if worth_training(lessons, new, learned.experience if learned else None):
            try:
                trained = await _run_trainer(lessons)
            except asyncio.CancelledError:
                self._considered = before  # its budget ran out, and will return
                raise
            model = await asyncio.to_thread(self._services.blobs.put, trained.model)
            await self._services.writer.append(Learned(number, model, len(trained.model), trained.experience))
            log.info("Trained the brain on %d jobs", len(lessons))


async def _run_trainer(lessons: list[Lesson]) -> Trained:
    return decode(await run_module("agent_neo.brain.trainer", encode(lessons)), Trained)
