"""Whether the card, the driver, torch and Python go together."""
