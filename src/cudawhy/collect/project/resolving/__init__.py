"""Which torch a project's file installs."""

from cudawhy.collect.project.resolving.resolve import installs

__all__ = ["installs"]
