"""The compilers whose results the launcher can cache."""
