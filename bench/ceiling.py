"""Print the default device's operations per second on large float32 matrix products."""

import timeit

import jax
import jax.numpy as jnp

SIZE = 1024 if jax.default_backend() == "cpu" else 8192

if __name__ == "__main__":
    matrix, product = jnp.ones((SIZE, SIZE)), jax.jit(jnp.matmul)
    seconds = timeit.repeat(
        lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=60
    )
    print(2 * SIZE**3 / min(seconds))
