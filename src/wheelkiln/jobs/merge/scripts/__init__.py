"""Code that goes into merged wheels: standard-library Python 3.8."""
