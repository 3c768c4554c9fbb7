"""The edits that make a project's file install another build."""

from cudawhy.repair.pins.plan import edits

__all__ = ["edits"]
