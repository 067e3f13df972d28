"""Every record kind and setting of this release, for the tools that list, show or check them."""

from typing import Any

from agent_neo.brain.records import Memory
from agent_neo.housekeeping.allowance import Metered
from agent_neo.housekeeping.records import ClockGuess, ClockSet, Incident
from agent_neo.housekeeping.settings import HOUSEKEEPING_SETTINGS
from agent_neo.housekeeping.time_witnesses import TRUST_CLOCK
from agent_neo.jobs.book import JobBook
from agent_neo.jobs.records import Ran
from agent_neo.jobs.settings import JOB_SETTINGS
from agent_neo.ledger import standing
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.settings import Setting, Settings
from agent_neo.mail.records import Post, ReadMarks
from agent_neo.mesh.settings import MESH_SETTINGS
from agent_neo.metabolism.duties.records import DUTY_KINDS
from agent_neo.metabolism.halting import Halted
from agent_neo.metabolism.readings import Reading
from agent_neo.metabolism.settings import METABOLISM_SETTINGS
from agent_neo.proposals.queue import ProposalQueue
from agent_neo.update.rollouts import Rollouts
from agent_neo.update.settings import CANARY
from agent_neo.update.shelf import Shelf

KINDS: tuple[type[Body], ...] = (
    *(*standing.KINDS, *Settings.kinds, *ProposalQueue.kinds, *Post.kinds, *ReadMarks.kinds),
    *(*JobBook.kinds, Ran, *Memory.kinds, Reading, ClockSet, ClockGuess, Incident, Metered),
    *DUTY_KINDS,
    Halted,
    *Shelf.kinds,
    *Rollouts.kinds,
)
SETTINGS: tuple[Setting[Any], ...] = (
    *METABOLISM_SETTINGS,
    *MESH_SETTINGS,
    *JOB_SETTINGS,
    *HOUSEKEEPING_SETTINGS,
    TRUST_CLOCK,
    CANARY,
)
