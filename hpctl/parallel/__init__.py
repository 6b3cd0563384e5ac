"""Ranks, groups and what passes between them. Nothing else imports MPI or an allreduce."""
