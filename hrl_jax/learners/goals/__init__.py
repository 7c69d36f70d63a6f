"""Hierarchies whose subtasks are goals."""
