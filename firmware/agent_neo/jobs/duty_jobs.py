"""Turns the files that duties leave into jobs."""

from agent_neo.feature import Feature, Services
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.coordinator import Coordination
from agent_neo.metabolism.duties.feature import Duties


def duty_jobs(services: Services, duties: Duties, coordination: Coordination, adoption: Adoption) -> Feature:
    return Feature()
