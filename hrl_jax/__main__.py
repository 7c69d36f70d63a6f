from hrl_jax.cli import main

main()
