"""A whole fragment as one series of calls, which gives the bits that a sampler's own loop gives.

A `reel` takes turns between two stages: one of `actors`, and one of `steppers`. Each is made of the
kernels where it can be, and otherwise calls the behaviour or the envs as the sampler would.
"""
