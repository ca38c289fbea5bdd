from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_make_parametrize_id(val):
    """Compressed bytes hold the time, and parallel workers must agree on the tests' names."""
    return "bytes" if isinstance(val, bytes) else None
