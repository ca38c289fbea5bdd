import os

from hypothesis import HealthCheck, settings

# Parallel workers already fill the cores, and BLAS threads that wait for one spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_make_parametrize_id(val):
    """Compressed bytes hold the time, and parallel workers must agree on the tests' names."""
    return "bytes" if isinstance(val, bytes) else None
