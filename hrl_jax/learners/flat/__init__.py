"""Learners without a hierarchy."""
