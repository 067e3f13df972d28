import asyncio

import pytest

from agent_neo.jobs.sandbox.pool import Sandbox


@pytest.fixture(scope="module")
def run():
    """Outcomes for every input, from one sandbox that the module's tests share."""

    def run(program, *inputs):
        outcomes, _ = runner.run(sandbox.run(program, inputs, slice_s=60))
        return outcomes

    sandbox = Sandbox()
    with asyncio.Runner() as runner:
        yield run
        runner.run(sandbox.close())
