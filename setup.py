"""Builds the C kernels, if it can. All else about the package is in setup.cfg."""

from glob import glob

from setuptools import Extension, setup

kernels = Extension(
    "flowrl.fast.native._kernels",
    sorted(glob("flowrl/fast/native/*.c")),
    depends=glob("flowrl/fast/native/*.h"),
    # The last two let loops with comparisons and square roots be vectorized, and change no result.
    extra_compile_args=["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-fopenmp-simd"],
    libraries=["m", "pthread"],
    py_limited_api=True,
    optional=True,
)
setup(
    ext_modules=[kernels],
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build_ext": {"inplace": True},  # Python started in the clone imports the clone.
    },
)
