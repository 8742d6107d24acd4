import runpy

from setuptools import Distribution, setup


class WithBinaries(Distribution):
    def has_ext_modules(self):
        return True


setup(
    name="deepray",
    version=runpy.run_path("deepray/version.py")["__version__"],
    packages=["deepray"],
    package_data={"deepray": ["*.so"]},
    distclass=WithBinaries,
)
