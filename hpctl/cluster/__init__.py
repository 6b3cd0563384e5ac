"""Batch jobs: site profiles, checks before queueing, job scripts, and the doctor."""
