"""Finds a framework's new releases on the indexes. Planning imports this only for a trial."""
