"""The policy layer. It sees figures, and never a format's keys."""
