"""The settings of jobs, in a module that a host can import without the sandbox."""

from agent_neo.jobs.constitution import JOB_ENERGY_WH, JOB_TRAFFIC_MB
from agent_neo.ledger.settings import Setting, number

JOB_SLOTS = Setting("job_slots", "2", number(1, 16), "How many jobs may run at once.")

JOB_SETTINGS = (JOB_ENERGY_WH, JOB_TRAFFIC_MB, JOB_SLOTS)
