from hrl_jax.analysis.results import Results


class Runs(Results):
    pass
