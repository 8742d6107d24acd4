"""A framework called lego, whose package is a stand-in that the tests serve."""

from wheelkiln.frameworks.base import Framework


class Lego(Framework):
    name = display_name = "lego"
    short_name = "lg"
    example_version = "1.2.0"

    def build_variables(self, run_python, cuda, archs):
        return {"LEGO_STUDS": run_python("import lego; print(lego.STUDS)").strip()}
