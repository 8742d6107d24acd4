"""The editable install, with its extension compiled."""
