"""Finds or fetches Python and gcc, and makes virtual environments and compiler shims."""
