"""Batches, spaces and schedules."""
