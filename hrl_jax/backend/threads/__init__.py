"""Running a function of small arrays as one GPU kernel, with a thread for each row of its arguments.

XLA launches about twenty kernels for a tabular frame, and a launch costs more than the frame. So the traced function
is spelt out on scalars, for JAX's Mosaic GPU to compile with its loops inside. No learner is written a second time.
"""
