"""Helpers, stand-ins and sample inputs. Tests import from here, and never from one another."""
