"""Compiles a file against only the parts of torch's umbrella headers that it uses.

`unit.py` has the whole procedure. `selection.py` decides which headers a file needs, from their
`declarations.py`; `stand_ins.py` hides the others; `comparison.py` checks the result.
"""
