"""Scores, tables and pages."""
