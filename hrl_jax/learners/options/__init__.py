"""Hierarchies whose subtasks are numbered options."""
