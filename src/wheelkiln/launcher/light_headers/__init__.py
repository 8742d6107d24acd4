"""Compiles a file without the large parts of torch's headers that it doesn't use.

`unit.py` has the procedure. `cuts.py` says what may be left out, from the records in `audits/`,
which tests/header_audit.py writes. `text.py` leaves it out, and `comparison.py` checks the result.
"""
